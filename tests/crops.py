"""Folders of photos for the checks that need more than the samples."""

from PIL import Image

from vitcheck.data.images import sample_path


def cut(folder, count):
    """A new folder of distinct small photos, cut from scikit-image's."""
    folder.mkdir(parents=True)
    names = ("astronaut", "chelsea", "coffee", "rocket", "motorcycle_left", "camera")
    sources = [Image.open(sample_path(name)).convert("RGB").resize((480, 360)) for name in names]
    for index in range(count):
        tile = index // len(names) % 12
        left, top = tile % 4 * 100, tile // 4 * 90
        sources[index % len(names)].crop((left, top, left + 180, top + 180)).save(
            folder / f"{index:03}.png"
        )
    return folder
