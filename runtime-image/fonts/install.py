"""Turns the @fontsource packages into system fonts: install.py PACKAGES_FOLDER OUTPUT_FOLDER.

A package splits each weight into one web font per script. A browser takes a system font from a
single file, so the parts are joined again. Otherwise "Łódź" would be drawn in two typefaces.
"""

import json
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools.merge import Merger, Options
from fontTools.ttLib import TTFont

WEIGHT_NAMES = {
    100: "Thin",
    200: "ExtraLight",
    300: "Light",
    400: "Regular",
    500: "Medium",
    600: "SemiBold",
    700: "Bold",
    800: "ExtraBold",
    900: "Black",
}
# These tables can't be joined, and drawing horizontal text needs none of them.
DROPPED_TABLES = ["STAT", "BASE", "MATH", "vhea", "vmtx", "meta"]
# The ids, in a font's name table, of the entries that say which family and style it is.
FAMILY = 1
STYLE = 2
FULL_NAME = 4
POSTSCRIPT_NAME = 6
TYPOGRAPHIC_FAMILY = 16
TYPOGRAPHIC_STYLE = 17


@dataclass(frozen=True)
class Face:
    """One weight and slant of a family, and the web fonts that hold its parts."""

    family: str
    weight: int
    italic: bool
    parts: list[Path]
    folder: Path


def faces_of(package: Path, folder: Path) -> list[Face]:
    metadata = json.loads((package / "metadata.json").read_text())
    # Where two parts have the same character, the first one's is used.
    subsets = sorted(metadata["subsets"], key=lambda subset: subset != "latin")
    faces = []
    for weight in metadata["weights"]:
        for style in metadata["styles"]:
            files = [package / "files" / f"{package.name}-{subset}-{weight}-{style}.woff" for subset in subsets]
            parts = [file for file in files if file.exists()]
            if parts and weight in WEIGHT_NAMES:
                faces.append(Face(metadata["family"], weight, style == "italic", parts, folder))
    return faces


def join(parts: list[Path]) -> TTFont:
    if len(parts) == 1:
        return TTFont(parts[0])
    taken: set[int] = set()
    with TemporaryDirectory() as scratch:
        for part in parts:
            # Given a character twice, the merger would draw the later part's copy, which has no
            # kerning with the letters of the first.
            font = TTFont(part)
            for table in font["cmap"].tables:
                table.cmap = {code: glyph for code, glyph in table.cmap.items() if code not in taken}
            taken.update(font.getBestCmap())
            font.flavor = None
            font.save(Path(scratch) / part.name)
        merger = Merger(Options(drop_tables=DROPPED_TABLES))
        return merger.merge([Path(scratch) / part.name for part in parts])


def install(face: Face) -> None:
    font = join(face.parts)
    style = WEIGHT_NAMES[face.weight] + (" Italic" if face.italic else "")
    postscript_name = f"{face.family}-{style}".replace(" ", "")
    # The parts are named after the variable font that they were cut from, such as "Montserrat Thin".
    names = {
        FAMILY: face.family,
        STYLE: style,
        FULL_NAME: f"{face.family} {style}",
        POSTSCRIPT_NAME: postscript_name,
        TYPOGRAPHIC_FAMILY: face.family,
        TYPOGRAPHIC_STYLE: style,
    }
    for name_id, text in names.items():
        font["name"].removeNames(nameID=name_id)
        font["name"].setName(text, name_id, platformID=3, platEncID=1, langID=0x409)
    font["OS/2"].usWeightClass = face.weight
    font.flavor = None
    font.save(face.folder / f"{postscript_name}.ttf")


def main(packages: Path, output: Path) -> None:
    faces = []
    for package in sorted(packages.iterdir()):
        folder = output / package.name
        folder.mkdir(parents=True)
        shutil.copy(package / "LICENSE", folder)
        faces += faces_of(package, folder)
    with ProcessPoolExecutor() as pool:
        list(pool.map(install, faces))
    families = sorted({face.family for face in faces})
    (output / "families.json").write_text(json.dumps(families))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
