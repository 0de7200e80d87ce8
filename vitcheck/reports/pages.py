"""Templates and inline images for every HTML page."""

from __future__ import annotations

import base64
import functools
import io

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from vitcheck.colours import difference_scale
from vitcheck.reports import charts, glossary, trends, words
from vitcheck.reports.colours import Rgb
from vitcheck.results import PatchMap
from vitcheck.scoring import change_summary


def render_template(name: str, **context: object) -> str:
    """Render a file of `vitcheck/reports/templates`, with every value escaped.

    A template also gets the modules `words`, `charts` and `glossary`, `image(source, alt)`, and
    `once(text)` for a sentence that many results repeat.
    """
    image, once = functools.partial(_image_tag, {}), functools.partial(_text_tag, {})
    return _environment().get_template(name).render(image=image, once=once, **context)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vitcheck.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: words.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        words=words,
        charts=charts,
        glossary=glossary,
        trends=trends,
        change_summary=change_summary,
        difference_scale=difference_scale,
    )
    environment.filters["base64"] = _base64
    return environment


def _image_tag(seen: dict[bytes, int], source: bytes | PatchMap | Rgb, alt: str) -> Markup:
    """`source` is a JPEG or PNG file's bytes, a `PatchMap`, or an `(h, w, 3)` array."""
    encoded = source if isinstance(source, bytes) else _png(source)
    alt = words.printable(alt)
    if encoded in seen:  # a page holds each picture once; its script fills in the repeats
        return Markup('<img data-copy="i{}" alt="{}">').format(seen[encoded], alt)
    index = seen[encoded] = len(seen)
    kind = "png" if encoded.startswith(b"\x89PNG") else "jpeg"
    tag = Markup('<img id="i{}" alt="{}" src="data:image/{};base64,{}">')
    return tag.format(index, alt, kind, _base64(encoded))


def _text_tag(seen: dict[str, int], text: str) -> Markup:
    if text in seen:
        return Markup('<span data-copy="w{}"></span>').format(seen[text])
    index = seen[text] = len(seen)
    return Markup('<span id="w{}">{}</span>').format(index, words.printable(text))


def _png(source: PatchMap | Rgb) -> bytes:
    if isinstance(source, PatchMap):
        source = np.frombuffer(source.rgb, np.uint8).reshape(source.rows, source.columns, 3)
    file = io.BytesIO()
    Image.fromarray(source).save(file, "PNG")
    return file.getvalue()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
