"""Labels as people store them."""

import numpy as np
import pytest
from PIL import Image

from nattack_core import InputError
from nattack_core.adapters.data.classes import Classes
from nattack_core.adapters.data.images import open_images
from nattack_core.adapters.data.labels import read_labels, read_targets
from nattack_core.adapters.data.pictures import Framing
from tests.support.models import pictures

NAMES = ["ant", "sea lion", "cat"]
LABELS = [2, 0, 1, 2]
ARRAY = open_images(pictures(4, 1, 5, 5), Framing())[0]


def folder_of(root, names):
    for name in names:
        (root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 5)).save(root / "images" / name)
    return open_images(root / "images", Framing())[0]


def from_csv(tmp_path, text, images, names=NAMES):
    (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labels(tmp_path / "labels.csv", images, Classes(3, names)).tolist()


@pytest.mark.parametrize(
    "given",
    [LABELS, np.float32(LABELS), np.c_[LABELS], np.eye(3)[LABELS], ["cat", "Ant", "sea_lion", "2"]],
)
def test_arrays(given):
    assert read_labels(given, ARRAY, Classes(3, NAMES)).tolist() == LABELS


def test_array_files(tmp_path):
    np.save(tmp_path / "l.npy", LABELS)
    np.savez(tmp_path / "both.npz", Images=pictures(4, 1, 5, 5), Labels=LABELS)
    assert read_labels(tmp_path / "l.npy", ARRAY, Classes(3)).tolist() == LABELS
    stored = open_images(tmp_path / "both.npz", Framing())[0]
    assert read_labels(None, stored, Classes(3)).tolist() == LABELS


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\na.png,2\nb.png,0\nc.png,1\nd.png,2\n",
        "\ufeffFile Name;Label\r\nd.png;2,0\r\nc.png;1,0\r\nb.png;0,0\r\na.png;2,0\r\n;\r\n",
        "Test set, March\n\nLABEL\tnote\tfile\n2\tx, y\tA.PNG\n0\t\tb.png\n\n1\t\tc.png\n2\t\td.png",
        "Labels,,\n,,\n,image,class\n,a,Cat\n,b,ant\n,c,Sea Lion\n,d,cat\n,e,cat\n",
        'sep=;\n"a.png";"2"\n"b.png";"0"\n"c.png";"1"\n"d.png";"2"\n',
        "bild,klasse\nC:\\data\\a.png, 2\n./b.png, 0\nimages/c.png, 1\nd.png, 2\n",
        "ImageId,TargetClass,TrueLabel\na,0,2\nb,1,0\nc,0,1\nd,0,2\n",
        "label\n2\n0\n1\n2\n",
    ],
)
def test_tables_for_a_folder(tmp_path, text):
    assert (
        from_csv(tmp_path, text, folder_of(tmp_path, ["a.png", "b.png", "c.png", "d.png"]))
        == LABELS
    )


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n2\n",
        "2,0,1,2\n",
        "My labels\n\nKlasse\n2.000e+00\n0.000e+00\n1.000e+00\n2.000e+00\n",
        ",label\n0,2\n1,0\n2,1\n3,2\n",
        "id;label\n2;0\n3;1\n1;2\n4;2\n",
        "0,2\n1,0\n2,1\n3,2\n",
        "cat\nant\nsea lion\ncat\n",
    ],
)
def test_tables_for_an_array(tmp_path, text):
    assert from_csv(tmp_path, text, ARRAY) == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\n1.png,2\n2.png,0\n", "no row for 1 images, such as 10.png"),
        ("file,label\n1.png,2\n2.png,0\n10.png,\n", "line 4: '' is not a class"),
        ("file,label\n1.png,2\n2.png,0\n10.png,dog\n", "line 4: 'dog'"),
        ("file,label\n1.png,2\n2.png,0\n10.png,1\n1.png,0\n", "two different rows"),
        ("file,a,b\n1.png,2,1\n2.png,0,1\n10.png,1,1\n", "which column"),
        ("file,label\nx.png,2\ny.png,0\nz.png,1\n", "names none of the images"),
        ("2\n0\n1\n", "order of the images is unclear"),
        ("file,label\n".encode("utf-16"), "UTF-8"),
        ("", "holds no labels"),
        ("index\n0\n1\n2\n", "holds no labels"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_csv(tmp_path, text, folder_of(tmp_path, ["1.png", "2.png", "10.png"]))


@pytest.mark.parametrize(
    ("files", "names", "expected"),
    [
        (["0/a.png", "10/a.png", "2/a.png"], [str(n) + "x" for n in range(11)], [0, 10, 2]),
        (["Cat/a.png", "sea_lion/deep/a.png"], NAMES, [2, 1]),
        (["x/a.png", "y/a.png", "y/b.png", "z/a.png"], None, [0, 1, 1, 2]),
    ],
)
def test_subfolders(tmp_path, files, names, expected):
    classes = Classes(len(names or "xyz"), names)
    assert read_labels(None, folder_of(tmp_path, files), classes).tolist() == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [(["x/a.png", "y/a.png"], "--class-names"), (["0/a.png", "b.png"], "outside")],
)
def test_unclear_subfolders_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_labels(None, folder_of(tmp_path, files), Classes(3))


def test_class_names_from_a_file_or_a_list(tmp_path):
    (tmp_path / "names.txt").write_text("\ufeffant\r\nsea lion\r\n\r\ncat\r\n", "utf-8")
    assert (
        Classes(3, tmp_path / "names.txt").names == Classes(3, "ant, sea lion,cat").names == NAMES
    )
    with pytest.raises(InputError, match="3 class names, but the model has 4"):
        Classes(4, NAMES)


@pytest.mark.parametrize("target", [2, "2", "cat"])
def test_one_target_stands_for_all(target):
    assert read_targets(target, ARRAY, Classes(3, NAMES)).tolist() == [2] * 4
