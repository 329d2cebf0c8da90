"""Lists of images as Kaggle, Excel, R and pandas give them."""

import unicodedata

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from image_files import load, named, put
from splitrange.errors import InputError
from splitrange.settings.loading import read_file
from splitrange.text_files import read_text

CLEAN = "path,label,client,split,group\nx/a é.png,10,n,train,p1\nx/b.png,2,s,train,\nx/c.png,2,s,test,p2\n"


@pytest.fixture
def listed(tmp_path):
    put(tmp_path, "x/a é.png", "x/b.png", "x/c.png")

    def read(text, name="list.CSV", encoding="utf-8", **keys):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load(tmp_path / name, **keys)

    return read


def require_clean(data):
    assert (data.classes, data.sites, data.train.sites.tolist()) == (("2", "10"), ("n", "s"), [0, 1])
    assert (named(data, data.train), named(data, data.test)) == ({"x/a é.png": "10", "x/b.png": "2"}, {"x/c.png": "2"})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: 'Images,"of 2026\n\n' + text.replace(",", "\t") + "\t\t\t\t\n\n",
        lambda text: text.replace(",", ", ").replace("path", " Path").replace("test", "Test"),
        lambda text: text.replace("x/", ".\\X\\").replace(".png", ".PNG"),
        lambda text: text.replace(",10,", ",1.000000e+01,").replace(",s,test", ",,test"),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace(",10,", ",10.0,").replace("train,\n", "train,NaN\n"),
        lambda text: text.replace(",10,", ",10.000,").replace(",2,s,test", ",002,s,test"),
        lambda text: text.replace(",10,", ',"+10,000",').replace("train,\n", "train,#N/A\n"),
        lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
        lambda text: "\n".join(text.splitlines()[row] for row in (0, 3, 2, 1, 1)),
        lambda text: text.replace("path,label,client,split,group", "File Name,class,Hospital,subset,patient_id"),
        lambda text: text.replace("path,label", "image_id,has_nodule").replace(".png", ""),
        lambda text: text.replace("split", "is_valid").replace("train", "False").replace("test", "True"),
        lambda text: text.replace("path", "id").replace(".png", "").replace("x/", ""),
        lambda text: text.replace("label", "class,class_id").replace(",10,", ",ten,10,").replace(",2,", ",two,2,"),
    ],
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(listed, change):
    require_clean(listed(change(CLEAN)))


@pytest.mark.parametrize(
    ("name", "delimiter", "encoding"), [("a.txt", "\t", "utf-16"), ("a.csv", ";", "cp1252"), ("a.tsv", "\t", "utf-8")]
)
def test_each_of_excels_text_formats_reads_like_a_clean_one(listed, name, delimiter, encoding):
    require_clean(listed(CLEAN.replace(",", delimiter).replace("\n", "\r\n"), name, encoding))


def test_a_workbook_reads_like_a_clean_list_and_its_errors_are_no_class(listed, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("scans")
    for line in ("Scans", "", *CLEAN.splitlines()):
        sheet.append([int(it) if it.isdigit() else it or None for it in line.split(",")])
    book.save(file := tmp_path / "list.xlsx")
    require_clean(load(file))
    sheet["B5"] = "#REF!"
    book.save(file)
    with pytest.raises(InputError, match="line 5: its label is empty"):
        load(file)
    file.write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        load(file)


def test_a_column_for_each_class_is_read_and_a_row_with_two_is_refused(listed):
    text = "image,split,nodule,healthy,age\nx/a é.png,train,1.0,0.0,61\nx/b.png,train,0,1,70\nx/c.png,test,0,1,55\n"
    data = listed(text)
    assert named(data, data.train) == {"x/a é.png": "nodule", "x/b.png": "healthy"}
    assert listed(text, classes=["nodule", "healthy"]).train.labels.tolist() == [0, 1]
    with pytest.raises(InputError, match="line 3: it marks nodule and healthy"):
        listed(text.replace("train,0,1", "train,1,1"))


def test_an_id_is_sought_in_the_lists_own_subfolder_and_never_guessed(tmp_path):
    put(tmp_path, *(f"{folder}/{number:03}.jpg" for folder in ("train_images", "test_images") for number in range(4)))
    text = "id,target\n" + "".join(f"{number},{number % 2}\n" for number in range(4))
    (tmp_path / "train.csv").write_text(text)
    assert load(tmp_path / "train.csv").files == [f"train_images/{number:03}.jpg" for number in range(4)]
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=r"0 could be test_images/000\.jpg or train_images/000\.jpg"):
        load(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("path,", "where,", "no header with the columns path and label"),
        ("label,client", "diagnosis,target", "target and diagnosis could each be the label"),
        ("x/b.png", "x/d.png", "line 3: there is no file"),
        ("x/b.png", "c.png", "line 3: there is no file"),
        *((",10,", f",{it},", "line 2: its label is empty") for it in ("", "NaN", "NA", "#REF!", "#DIV/0!", "#NV")),
        *((",n,", f",{it},", "line 2: x/a é.png has no client") for it in ("", "NA", "#N/A", "#REF!", "None")),
        ("test", "tset", "line 4: its split is 'tset'"),
        ("p2", "P1", "the group 'P1' has x/a é.png for training and x/c.png for testing"),
        ("x/c.png", "x/b.png", "x/b.png is listed above with other values"),
        ("p1", "Doe, J", "more cells than the header"),
    ],
)
def test_a_bad_csv_is_refused_with_its_line(listed, old, new, cause):
    with pytest.raises(InputError, match=cause):
        listed(CLEAN.replace(old, new).replace(",2,s,test", ",2,n,test" if "target" in new else ",2,s,test"))


def test_a_patient_that_the_paths_name_is_never_on_both_sides(tmp_path):
    put(tmp_path, *(files := [f"patient{n // 4:03}/view{n}.png" for n in range(40)]))
    (tmp_path / "a.csv").write_text("path,label\n" + "".join(f"{it},{n % 2}\n" for n, it in enumerate(files)))
    data = load(tmp_path / "a.csv")
    train, test = ({file[:10] for file in named(data, it)} for it in (data.train, data.test))
    assert (len(train), len(test), train & test) == (8, 2, set())


def test_a_class_may_have_a_missing_values_name_if_it_is_listed(listed):
    assert listed(CLEAN.replace(",10,", ",NA,"), classes=["NA", "2"]).train.labels.tolist() == [0, 1]


def test_a_stray_text_among_numbers_is_no_class(tmp_path):
    put(tmp_path, *(f"{number}.png" for number in range(20)))
    (tmp_path / "a.csv").write_text("path,label\n0.png,O\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(1, 20)))
    with pytest.raises(InputError, match="has the label 'O', and the others are whole numbers"):
        load(tmp_path / "a.csv")


def test_no_image_is_in_both_sets_under_another_path_or_as_a_copy(listed, tmp_path):
    with pytest.raises(InputError, match="listed above with other values"):
        listed(f"{CLEAN}{tmp_path}/x/b.png,2,s,test,\n")
    (tmp_path / "link.png").symlink_to("x/b.png")
    (tmp_path / "copy.png").write_bytes((tmp_path / "x/a é.png").read_bytes())
    require_clean(data := listed(f"{CLEAN}link.png,2,s,test,\ncopy.png,10,s,test,\n"))
    assert "training images too: 2, such as copy.png" in data.notes[-1]


@given(st.integers(0, 99))
def test_copies_are_held_out_together(tmp_path_factory, seed):
    if not (root := tmp_path_factory.getbasetemp() / "copies").exists():
        for file in sorted(put(root, *(f"{name}/{n}.png" for name in "ab" for n in range(5))).rglob("*.png")):
            file.with_stem(f"{file.stem} (1)").write_bytes(file.read_bytes())
    data = load(root, seed)
    assert (len(data.train), len(data.test)) == (16, 4)
    assert not {it.tobytes() for it in data.train.pixels} & {it.tobytes() for it in data.test.pixels}


def test_arrays_follow_the_same_rules(tmp_path, stripes):
    spelt = np.array(["0", "01", "2.000", "00", "1", "2"])
    images = np.concatenate([stripes["x_train"][:2], stripes["x_test"][2:]])
    np.savez(
        file := tmp_path / "a.npz",
        **stripes | {"y_train": spelt.repeat(10), "y_test": spelt.repeat(5), "x_test": images},
    )
    assert (load(file).classes, len(load(file).test)) == (("0", "1", "2"), 28)
    np.savez(file, x=stripes["x_train"], y=np.array(["a", "b", "nan"]).repeat(20))
    with pytest.raises(InputError, match="'nan' is no class"):
        load(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_are_read_in_each_usual_encoding(tmp_path, encoding):
    (file := tmp_path / "a.toml").write_bytes('# Größe – 5 €\r[data]\r\nclasses = ["lésion", "Ø"]\r\n'.encode(encoding))
    assert read_file(file) == {"data.classes": ["lésion", "Ø"]}


WORDS = st.sampled_from(["猫", "lésion", "Ñandú", "Привет", "€", "º°", "x/__01--.png", "#!?", "ß", "🙂", "3", "É"])


@given(st.lists(st.lists(WORDS, min_size=1, max_size=4), min_size=1, max_size=30))
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, rows):
    text = "path,label\n" + "".join(f"{','.join(row)}\n" for row in rows)
    (file := tmp_path_factory.getbasetemp() / "words.csv").write_text(text, "utf-8")
    assert read_text(file) == text
