"""Boxes as labelling tools write them. `labelling_tools/make.py` ran their own exporters."""

import json
from pathlib import Path

import numpy as np
import pytest
from labelling_tools.make import FILE, NAMES, PHOTOS, save_photo
from layouts import HEIGHT, WIDTH, photo, pixels_of, read, write
from PIL import Image, ImageOps

from vitcheck.errors import ImageError

EXPORTS = json.loads(FILE.read_bytes())["exports"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpack(export):
    for name, content in EXPORTS[export].items():
        if content is None:
            save_photo(f"set/{name}", PHOTOS[Path(name).stem[-1]][1])
        else:
            write(f"set/{name}", content)


def boxes_of(data):
    return {sample.path.stem[-1]: pixels_of(sample) for sample in data.samples}


@pytest.mark.parametrize("export", EXPORTS)
def test_each_tools_export_gives_the_same_boxes_on_the_upright_photos(export):
    unpack(export)
    data = read()
    # Datumaro counts Pascal VOC's pixels from 0, where VOC counts them from 1.
    slack = 1 if "voc" in export else 1e-3
    found = boxes_of(data)
    assert found.keys() == PHOTOS.keys() and not data.left_out and not data.unread
    for sample in data.samples:
        split, _, boxes = PHOTOS[name := sample.path.stem[-1]]
        np.testing.assert_allclose(found[name], boxes, atol=slack)
        assert sample.split == ("val" if "label-studio" in export else split)


@pytest.mark.parametrize(
    "header",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax",
        "filename,cell_type,xmin,xmax,ymin,ymax",
        "Y_max;X_max;Y_min;X_min;Label;filename",
        "filename,class,xmin,ymin,xmax,ymax,box width,box height",
    ],
)
@pytest.mark.parametrize("in_shares", [False, True])
def test_a_table_of_corners_gives_the_same_boxes_in_any_order_of_columns(header, in_shares):
    delimiter, lines = ";" if ";" in header else ",", [header.replace("box ", "")]
    for name, (_, orientation, boxes) in PHOTOS.items():
        save_photo(f"set/images/{name}.jpg", orientation)
        for box in boxes or [None]:
            cells = {"filename": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
            if box:
                corners = np.divide(box[1:], [WIDTH, HEIGHT] * 2 if in_shares else 1)
                cells |= zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
                cells |= dict.fromkeys(("class", "celltype", "label"), NAMES[box[0]])
                cells |= {
                    "box width": corners[2] - corners[0],
                    "box height": corners[3] - corners[1],
                }
            row = (cells.get(key.replace("_", "").lower(), "") for key in header.split(delimiter))
            point = "," if delimiter == ";" else "."
            lines.append(
                delimiter.join(c if isinstance(c, str) else str(c).replace(".", point) for c in row)
            )
    write("set/labels.csv", "\n".join(lines))
    assert boxes_of(read()) == {name: boxes for name, (_, _, boxes) in PHOTOS.items()}


@pytest.mark.parametrize(
    "header", ["file,label,x,y,w,h", "file,label,cx,cy,width,height", "file,label,bbox,a,b,c"]
)
def test_a_table_of_places_and_sizes_is_refused_and_never_read_as_classes(header):
    photo("set/a.jpg", "set/b.jpg")
    write("set/labels.csv", f"{header}\na.jpg,dent,4,5,6,7\nb.jpg,rust,5,6,7,8\n")
    with pytest.raises(ImageError, match="not by their corners"):
        read()
    assert read(label="label").kind == "classes"


def studio_task(image, **value):
    region = {"original_width": WIDTH, "original_height": HEIGHT, "value": value}
    return {"data": {"image": image}, "annotations": [{"result": [region]}]}


RECTANGLE = {"x": 10, "y": 10, "width": 40, "height": 40, "rectanglelabels": ["dent"]}


@pytest.mark.parametrize(
    ("named", "on_disk"),
    [
        ("/data/upload/3/0c9d41aa-my_photo_1.jpg", "photos/my photo (1).jpg"),
        ("/data/upload/3/0c9d41aa-a.jpg", "images/5d41402a__0c9d41aa-a.jpg"),
        ("/data/local-files/?d=line%202/a.jpg", "line 2/a.jpg"),
        ("s3://bucket/2025/a%20b.jpg", "images/a b.jpg"),
        ("https://example.com/files/a.jpg?signature=1.2", "images/a.jpg"),
    ],
)
def test_label_studios_addresses_find_the_photos_on_disk(named, on_disk):
    photo(f"set/{on_disk}", "set/other/b.jpg")
    skipped = {"data": {"image": "b.jpg"}, "annotations": [{"was_cancelled": True, "result": []}]}
    write("set/export.json", json.dumps([studio_task(named, **RECTANGLE), skipped]))
    data = read("set/export.json")
    assert [(s.id, pixels_of(s)) for s in data.samples] == [(on_disk, [(0, 4, 2, 20, 10)])]
    assert [(each.name, each.why) for each in data.left_out] == [("b.jpg", "no label")]


def cvat(shape):
    image = f'<image name="a.jpg" width="{WIDTH}" height="{HEIGHT}">{shape}<tag label="x"/></image>'
    return "annotations.xml", f"<annotations>{image}</annotations>"


def labelme(*shapes):
    shapes = [{"label": "dent", "shape_type": "polygon"} | shape for shape in shapes]
    return "a.json", json.dumps({"imagePath": "..\\a.jpg", "shapes": shapes})


def studio(**value):
    return "export.json", json.dumps([studio_task("a.jpg", **value)])


@pytest.mark.parametrize(
    "file",
    [
        cvat('<box label="dent" xtl="14" ytl="6" xbr="26" ybr="14" rotation="90"/>'),
        cvat('<ellipse label="dent" cx="20" cy="10" rx="6" ry="4" rotation="90"/>'),
        cvat('<polygon label="dent" points="16,4;24,9;20,16"/>'),
        studio(x=60, y=20, width=30, height=40, rotation=90, rectanglelabels=["dent"]),
        studio(points=[[40, 20], [60, 45], [50, 80]], polygonlabels=["dent"]),
        labelme(
            {"points": [[16, 4], [24, 9], [20, 16]]}, {"points": [[1, 1]], "shape_type": "point"}
        ),
        labelme(
            {"points": [[16, 4], [18, 9], [17, 6]], "group_id": 0},
            {"points": [[20, 12], [24, 12]], "group_id": 0, "shape_type": "circle"},
        ),
    ],
)
def test_a_turned_or_curved_shape_counts_as_the_box_around_it(file):
    photo("set/a.jpg")
    write(f"set/{file[0]}", file[1])
    assert boxes_of(read()) == {"a": [(0, 16, 4, 24, 16)]}


def coco_of_bright_patches(orientations, *, on_stored):
    """A photo for each turn, with a box around its patch. Returns Pillow's upright boxes."""
    pixels, expected = np.zeros((HEIGHT, WIDTH), np.uint8), {}
    pixels[4:18, 8:12] = 255
    content = {"categories": [{"id": 1, "name": "dent"}], "images": [], "annotations": []}
    Path("set").mkdir()
    for number in orientations:
        exif, path = Image.Exif(), f"set/{number}.png"
        exif[274] = number
        Image.fromarray(pixels).save(path, exif=exif)
        upright = ImageOps.exif_transpose(Image.open(path))
        expected[f"{number}.png"] = np.divide(upright.getbbox(), upright.size * 2)
        seen = Image.open(path) if on_stored else upright
        x, y, right, bottom = seen.getbbox()
        size = {"width": seen.width, "height": seen.height}
        content["images"].append({"id": number, "file_name": f"{number}.png"} | size)
        bbox = [x, y, right - x, bottom - y]
        content["annotations"].append({"image_id": number, "category_id": 1, "bbox": bbox})
    write("set/boxes.json", json.dumps(content))
    return expected


@pytest.mark.parametrize(
    ("orientations", "on_stored"), [(range(1, 9), True), (range(1, 9), False), ([1, 2, 3, 4], True)]
)
def test_boxes_land_on_their_objects_under_every_exif_turn(orientations, on_stored):
    expected = coco_of_bright_patches(orientations, on_stored=on_stored)
    data = read()
    for sample in data.samples:
        (box,) = sample.target.boxes
        assert [box.left, box.top, box.right, box.bottom] == pytest.approx(expected.pop(sample.id))
    assert not expected and bool(data.remarks) == (6 not in orientations)


def test_a_photo_that_lost_its_exif_turn_after_labelling_is_left_out():
    coco_of_bright_patches([1, 6], on_stored=False)
    photo("set/6.png")
    assert [each.name for each in read().left_out] == ["6.png"]
