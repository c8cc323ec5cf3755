"""Labels as people store them."""

import numpy as np
import pytest
from PIL import Image

from nattack_core import InputError
from nattack_core.adapters.data.class_lists import count_names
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


@pytest.mark.parametrize(
    ("files", "text"),
    [
        ("a b|c,d|e|f", "f.png 2\ne.png 1\nc,d.png 0\na b.png 2\n"),
        ("a|b|c|d", "file name label\nd.png  cat\nc.png sea lion\nb.png ant\na.png cat\n"),
        ("a b|c|d|e", "e 2\nd sea lion\nc 0\na b 2\n"),
        ("a b|c|d|e", "2 e.png\n1 d.png\n0 c.png\n2 a b.png\n"),
        ("0101|0102|0103|0104", "filename,label\n104,2\n103,1\n101,2\n102,0\n"),
        ("e\u0301a|e\u0301b|\xe9c|\xe9d", "\xe9b,0\n\xe9a,2\ne\u0301d,2\ne\u0301c,1\n"),
        ("0|1|2|3", ",file,label\n0,1.png,0\n1,0.png,2\n2,3.png,2\n3,2.png,1\n"),
    ],
)
def test_rows_are_matched_to_pictures_however_they_are_named(tmp_path, files, text):
    images = folder_of(tmp_path, [f"{name}.png" for name in files.split("|")])
    assert from_csv(tmp_path, text, images) == LABELS


@pytest.mark.parametrize("heading", ["file,label", "id,label", "Datei,Klasse", ""])
@pytest.mark.parametrize("names", [("x", "y"), (71, 70), ("x.tif", "y.tif")])
def test_a_column_that_names_no_picture_is_never_used_in_order(tmp_path, heading, names):
    with pytest.raises(InputError, match=r"names none of the images|which column"):
        from_csv(
            tmp_path,
            f"{heading}\n{names[0]},1\n{names[1]},2\n",
            folder_of(tmp_path, ["a.png", "b.png"]),
        )


@pytest.mark.parametrize(
    "text",
    [
        "ant\nsea lion\ncat\n",
        "Name\nant\nsea lion\ncat\n",
        "0 ant\n1 sea lion\n2 cat\n",
        "2: cat\n0: ant\n1: sea lion\n",
        "Classes\nid;name\n1;ant\n3;cat\n2;sea lion\n",
        "name,id,note\ncat,2,x\nant,0,\nsea lion,1,y\n",
        "1. ant\n2. sea lion\n3. cat\n",
        '"0","ant"\n"1","sea lion"\n"2","cat"\n',
        "cat,2\nant,0\nsea lion,1\n",
        "{0: 'ant',\n 1: 'sea lion',\n 2: 'cat'}",
        "n00000001 ant\nn00000002 sea lion\nn00000003 cat\n",
        '["ant", "sea lion", "cat"]',
        '{"id2label": {"2": "cat", "0": "ant", "1": "sea lion"}}',
        '{"cat": 2, "ant": 0, "sea lion": 1}',
        '{"0": ["n00000001", "ant"], "1": ["n00000002", "sea lion"], "2": ["n00000003", "cat"]}',
    ],
)
def test_class_lists(tmp_path, text):
    (tmp_path / "classes").write_text(text)
    assert Classes(3, tmp_path / "classes").names == NAMES
    assert count_names(tmp_path / "classes") == 3


@pytest.mark.parametrize("names", [["1 star", "2 stars", "3 stars"], ["20 up", "30 in", "50 on"]])
def test_numbers_that_belong_to_names_are_kept(tmp_path, names):
    (tmp_path / "classes").write_text("\n".join(names))
    assert Classes(3, tmp_path / "classes").names == names


def test_a_synset_is_named_by_its_id_or_its_names(tmp_path):
    lines = "n02113186 Cardigan, corgi\nn01440764 tench, Tinca tinca\nn02963159 cardigan\n"
    (tmp_path / "synsets").write_text(lines)
    classes = Classes(3, tmp_path / "synsets")
    given = ["cardigan", "Cardigan", "tench, Tinca tinca", "n02963159"]
    assert read_labels(given, ARRAY, classes).tolist() == LABELS
    images = folder_of(tmp_path, ["n02113186/a.png", "tench/a.png"])
    assert read_labels(None, images, classes).tolist() == [0, 1]


def test_numbers_beside_a_list_from_one_are_read_only_if_clear():
    classes = Classes(3, dict(enumerate(NAMES, 1)))
    for given in (LABELS, [3, 1, 2, 3], ["cat", "ant", "sea lion", "cat"]):
        assert read_labels(given, ARRAY, classes).tolist() == LABELS
    with pytest.raises(InputError, match="may count from 1"):
        read_labels([1, 2, 1, 2], ARRAY, classes)
    with pytest.raises(InputError, match="no class numbered 2"):
        Classes(3, {0: "ant", 1: "bee", 3: "cat"})
