"""The labels of multi-label models."""

import numpy as np
import pytest

from nattack_core import InputError
from nattack_core.adapters.data.classes import Classes
from nattack_core.adapters.data.images import open_images
from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.data.tags import read_tags
from tests.adapters.data.test_labels import ARRAY, NAMES, folder_of
from tests.support.models import pictures

TAGS = [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 0]]
FILES = ["a.png", "b.png", "c.png", "d.png"]


def from_sheet(tmp_path, text, images=None, names=NAMES, declared=True, count=3):
    (path := tmp_path / "tags.csv").write_text(text, "utf-8")
    images = folder_of(tmp_path, FILES) if images is None else images
    tags = read_tags(path, images, Classes(count, names), declared)
    return None if tags is None else tags.tolist()


@pytest.mark.parametrize("declared", [False, True])
def test_arrays_and_their_files(tmp_path, declared):
    np.save(tmp_path / "tags.npy", np.float32(TAGS))
    np.savez(tmp_path / "set.npz", images=pictures(4, 1, 5, 5), labels=TAGS)
    stored = open_images(tmp_path / "set.npz", Framing())[0]
    for given in (TAGS, np.bool(TAGS), tmp_path / "tags.npy", tmp_path / "set.npz", None):
        tags = read_tags(given, stored, Classes(3), declared)
        assert (tags.dtype, tags.tolist()) == (bool, TAGS)
    assert read_tags(None, ARRAY, Classes(3), declared) is None


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "file,ant,sea lion,cat\na.png,1,0,1\nb.png,0,0,0\nc.png,0,1,0\nd.png,1,1,0\n",
        "Tags\n\nCat;File;Sea_Lion;ANT;blurred\n;d;x;X;x\nx;a;;x;\n;b;;;x\n;c;x;;\n",
        "cat,ant,sea lion\nTRUE,yes,no\nFALSE,no,no\nFALSE,no,yes\nFALSE,yes,yes\n",
        "a.png,1,0,1\nb.png,0,0,0\nd.png,1,1,0\nc.png,0,1,0\n",
        "a.png 1 0 1\nb.png 0 0 0\nd.png 1 1 0\nc.png 0 1 0\n",
        "1.0e+00 0.0e+00 1.0e+00\n0 0 0\n0 1 0\n1 1 0\n",
        ",0,1,2\n0,1,0,1\n1,0,0,0\n2,0,1,0\n3,1,1,0\n",
        'file,tags\na.png,ant cat\nb.png,\nc.png,sea lion\nd.png,"sea lion, ant"\n',
        "file,labels\na.png,ant|cat\nb.png,\nc.png,sea_lion\nd.png,sea_lion ant\n",
        "a.png,\"['ant', 'cat']\"\nb.png,[]\nc.png,['sea lion']\nd.png,\"['sea lion', 'ant']\"\n",
        "a.png ant cat\nb.png\nc.png sea lion\nd.png sea_lion ant\n",
    ],
)
def test_sheets(tmp_path, text, declared):
    assert from_sheet(tmp_path, text, declared=declared) == TAGS


def test_without_class_names_the_columns_are_taken_in_order(tmp_path):
    text = "id,u,v,w\n4,1,1,0\n1,1,0,1\n2,0,0,0\n3,0,1,0\n"
    assert from_sheet(tmp_path, text, ARRAY, None, declared=False) == TAGS


def test_one_hot_rows_and_a_single_tag_are_tags_only_if_declared(tmp_path):
    one_hot, single = np.eye(3)[[2, 0, 1, 2]], [1, 0, 0, 1]
    assert read_tags(one_hot, ARRAY, Classes(3), False) is None
    assert read_tags(one_hot, ARRAY, Classes(3), True).tolist() == one_hot.tolist()
    assert read_tags(single, ARRAY, Classes(2), False) is None
    assert read_tags(single, ARRAY, Classes(1), True).tolist() == [[1], [0], [0], [1]]
    text = "file,label\na.png,1\nb.png,0\nc.png,0\nd.png,1\n"
    assert from_sheet(tmp_path, text, names=None, count=1) == [[1], [0], [0], [1]]


@pytest.mark.parametrize(
    "text",
    [
        "file,label,hard\na.png,1,1\nb.png,0,0\nc.png,1,0\nd.png,0,1\n",
        "file,label\na.png,ant\nb.png,\nc.png,cat\nd.png,cat\n",
        "file;label\na.png;1,5\nb.png;0\nc.png;1\nd.png;0\n",
        "0\n1\n1\n0\n",
    ],
)
def test_classes_and_their_mistakes_are_not_taken_for_tags(tmp_path, text):
    assert from_sheet(tmp_path, text, names=["ant", "cat"], declared=False, count=2) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,ant,dog,cat\na,1,0,1\nb,0,0,0\nc,0,1,0\nd,1,1,0\n", "no column headed 'sea lion'"),
        ("file,ant,sea lion,cat\na,1,0,1\nb,0,-1,0\nc,0,1,0\nd,1,1,0\n", "line 3: '-1'"),
        ("file,ant,sea lion,cat\nw,1,0,1\nx,0,0,0\ny,0,1,0\nz,1,1,0\n", "names none"),
        ("ant,sea lion,cat\nx,,x\n,,\n,x,\nx,x,\n", "3 rows of tags for 4 images"),
        ("a,1,0,1\nb,0,,0\nc,0,1,0\nd,1,1,0\n", "line 2: a tag is blank"),
        ("1,0\n0,0\n0,1\n1,1\n", "2 columns of 0 and 1"),
        ("file,tags\na,ant cat\nb,dog\nc,ant\nd,cat\n", "line 3: 'dog'"),
        ("file,label\na,2\nb,0\nc,2\nd,2\n", "one class per image"),
        ("", "cannot find the tags"),
    ],
)
def test_unclear_sheets_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_sheet(tmp_path, text)


@pytest.mark.parametrize(
    ("given", "message"), [([2, 0, 1, 2], r"need shape \(4, 3\)"), (np.full((4, 3), 0.5), "0.5")]
)
def test_other_arrays_are_refused_only_if_tags_were_declared(given, message):
    assert read_tags(given, ARRAY, Classes(3), False) is None
    with pytest.raises(InputError, match=message):
        read_tags(given, ARRAY, Classes(3), True)
