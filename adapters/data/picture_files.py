"""Which files are pictures, and finding them in a folder."""

from __future__ import annotations

import mimetypes
import os
import re
from pathlib import Path

from nattack_core.errors import InputError

KINDS = "PNG, JPEG, BMP, WebP, TIFF, JPEG 2000, AVIF, PGM, PPM or TGA"
_SUFFIXES_OF = {  # by Pillow's name for the format
    "PNG": ".png .apng",
    "JPEG": ".jpg .jpeg .jpe .jfif .jfi .jif .pjpeg .pjp",
    "BMP": ".bmp",
    "WEBP": ".webp",
    "TIFF": ".tif .tiff",
    "JPEG2000": ".jp2 .j2k .j2c .jpc .jpf .jpx",
    "AVIF": ".avif",
    "PPM": ".pbm .pgm .ppm .pnm",
    "TGA": ".tga",
}
FORMATS = tuple(_SUFFIXES_OF)
SUFFIXES = tuple(" ".join(_SUFFIXES_OF.values()).split())
_OTHER_PICTURES = frozenset(
    """
    .gif .heic .heics .heif .heifs .hif .avifs .jxl .jxr .wdp .hdp .jls .jpm .jng .mng .mpo .bpg
    .flif .qoi .ico .icns .cur .dib .dds .ktx .ktx2 .pcx .dcx .pam .pfm .ras .sgi .rgb .rgba .bw
    .xbm .xpm .xwd .wbmp .pict .pct .pcd .iff .icb .vda .vst .exr .hdr .dpx .psd .psb .xcf .kra .ora
    .svg .svgz .eps .ai .emf .wmf .fit .fits .fts .dcm .dicom .ima .nii .nrrd .mha .mhd .mrc .svs
    .ndpi .mrxs .scn .czi .nd2 .lif .lsm .btf .tf8 .gtiff .geotiff .raw .dng .3fr .arw .cr2 .cr3
    .crw .dcr .erf .gpr .iiq .k25 .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf .rw2 .rwl .sr2 .srf
    .srw .x3f
    """.split()  # noqa: SIM905
)
# The first bytes of pictures, for files whose names do not tell.
_SIGNATURES = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0|P[1-7]\s+[\d#]"
    rb"|\0\0\0\x0c(jP  |JXL )|\xff\x4f\xff\x51|....ftyp(avi[fs]|hei[cx]|mif1)|.{128}DICM",
    re.DOTALL,
)
_OWN_PICTURES = ("nattack-demo.png", "nattack-compare.png", "nattack-transfer.png")
_SYSTEM_FOLDERS = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
# A picture's extension at the end of a name inside a longer text.
EXTENSION = re.compile(
    rf"\.({'|'.join(s[1:] for s in sorted({*SUFFIXES, *_OTHER_PICTURES}))})(?![\w.])", re.IGNORECASE
)


def find_pictures(folder: Path) -> list[str]:
    """Return the sorted paths, relative to `folder`, of the pictures in and below it.

    Hidden files, run directories and the pictures that our own commands draw are left out.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename} ({error.strerror}); check its permissions")

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(_SYSTEM_FOLDERS)]
        if Path(parent) != folder and _is_run(Path(parent), files):
            folders.clear()
            continue
        for link in (Path(parent, name) for name in folders):
            if link.is_symlink() and Path(parent).resolve().is_relative_to(link.resolve()):
                raise InputError(f"{link} is a link to a folder that holds it; remove the link")
        shown = (name for name in files if not name.startswith(".") and name not in _OWN_PICTURES)
        names += [file for name in shown if is_picture(file := Path(parent, name))]
    return sorted(file.relative_to(folder).as_posix() for file in names)


def _is_run(folder: Path, files: list[str]) -> bool:
    """A user's own file called run.json does not hide the pictures beside it."""
    if ".nattack-lock" in files:
        return True
    return "run.json" in files and b'"nattack_run"' in _start(folder / "run.json", 2**16)


def is_picture(file: Path) -> bool:
    """Tell pictures that can be read from files that are no pictures, and refuse the rest."""
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    if file.suffix.lower() in SUFFIXES:
        return True
    media_type = mimetypes.types_map.get(suffix, "")
    if suffix in _OTHER_PICTURES or media_type.startswith("image/"):
        raise InputError(
            f"{file} is a kind of picture that cannot be read; convert it to {KINDS}, or move it"
        )
    if not media_type.startswith("text/") and _SIGNATURES.match(_start(file, 132)):
        raise InputError(
            f"{file} holds a picture, but its name does not end as that of a {KINDS} file does; "
            "rename, convert or move it"
        )
    return False


def _start(file: Path, size: int) -> bytes:
    try:
        if not file.is_file():
            return b""
        with file.open("rb") as stream:
            return stream.read(size)
    except OSError as error:
        raise InputError(f"cannot read {file} ({error.strerror}); check its permissions") from error
