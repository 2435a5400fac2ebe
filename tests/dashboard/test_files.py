"""Dropped files: the server says what each is, and the user can correct it before it is stored."""

import numpy as np
from playwright.sync_api import expect

from tests.support.pages import cells, drop, npy, npz, outputs, press, staged, upload

PETS = [900, 90, 10]


def split(name, rows, seed):
    """A split's probabilities and labels, as two npy files."""
    found = outputs(PETS, rows, seed)
    odds = np.exp(found["logits"])
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    return {f"{name}_probs.npy": npy(probabilities)}, {f"{name}_labels.npy": npy(found["labels"])}


def store(page, entries):
    """Upload what waits, and wait until that many entries in all are stored."""
    press(page, "Upload")
    expect(page.locator(".staged .badge.good")).to_have_count(entries)


def datasets(api, model):
    return {each["name"]: each for each in api.get(f"/v1/models/{model}/datasets").json()["items"]}


def test_outputs_and_labels_make_one_dataset_together_or_in_turn(visit, server, api, pets):
    page = visit(f"{server.url}/#/models/{pets}/data")
    val, test, old, late = map(split, ("val", "test", "old", "late"), (30, 30, 40, 50), range(4))
    drop(page, val[0] | test[1] | test[0] | val[1])
    both = staged(page, "val_probs.npy + val_labels.npy")
    expect(both).to_contain_text("30 rows of probabilities, all labelled")
    drop(page, old[1])
    expect(staged(page, "old_labels.npy")).to_contain_text("Drop in its outputs too")
    drop(page, old[0] | late[0])
    expect(staged(page, "old_probs.npy + old_labels.npy")).to_be_visible()
    expect(staged(page, "late_probs.npy")).to_contain_text("with no labels")
    assert datasets(api, pets) == {}
    store(page, 4)

    page.reload()
    drop(page, late[1])
    page.get_by_label("Of the dataset").select_option("late_probs")
    expect(page.get_by_text("50 rows of probabilities, all labelled")).to_be_visible()
    store(page, 1)
    stored = {name: (d["kind"], d["labelled_rows"]) for name, d in datasets(api, pets).items()}
    sizes = {"val": 30, "test": 30, "old": 40, "late_probs": 50}
    assert stored == {name: ("probabilities", rows) for name, rows in sizes.items()}


def test_a_wrong_pairing_is_undone_and_other_arrays_join_their_dataset(visit, server, api, pets):
    page = visit(f"{server.url}/#/models/{pets}/data")
    (scores, labels), features = split("val", 30, seed=0), npy(np.ones((30, 8)).cumsum(axis=0))
    drop(page, scores | labels | {"val_features.npy": features, "val_w.npy": npy(np.full(30, 2.5))})
    press(page, "Separate val_probs.npy + val_labels.npy")
    expect(staged(page, "val_probs.npy")).to_contain_text("with no labels")
    staged(page, "val_labels.npy").get_by_label("Of the").select_option(label="val_probs.npy")
    entry = staged(page, "val_features.npy")
    entry.get_by_label("Is", exact=True).select_option("features")
    entry.get_by_label("Of the").select_option(label="val_probs.npy + val_labels.npy")
    entry = staged(page, "val_w.npy")
    entry.get_by_label("Is", exact=True).select_option("weights")
    entry.get_by_label("Of the").select_option(index=1)
    store(page, 1)
    stored = datasets(api, pets)["val"]
    assert stored["row_columns"] == ["weights"]
    assert (stored["labelled_rows"], stored["features"]) == (30, 8)


def test_a_new_model_takes_the_class_lists_order_and_keeps_typed_classes(
    visit, server, api, model_name
):
    page = visit(f"{server.url}/#/new")
    order = page.get_by_role("region", name="Class order").locator("bdi")
    page.get_by_label("Name", exact=True).fill(model_name)
    page.get_by_label("Or type the classes").fill("fish\nfowl")
    drop(page, {"counts.csv": "name,count\nbird,10\ncat,900\ndog,90\n"}, "Drop in a class list")
    drop(page, {"classes.csv": "name\ncat\ndog\nbird\n"}, "Drop in a class list")
    expect(page.get_by_text("The typed classes are used, not those of classes.csv")).to_be_visible()
    expect(order).to_have_text(["fish", "fowl"])

    page.get_by_label("Or type the classes").fill("")
    expect(order).to_have_text(["cat", "dog", "bird"])
    press(page, "Use counts.csv as the class list")
    expect(order).to_have_text(["bird", "cat", "dog"])
    press(page, "Use classes.csv as the class list")
    press(page, "Create model")
    store(page, 1)
    shown = ["0", "cat", "900", "1", "dog", "90", "2", "bird", "10"]
    expect(cells(page, "Class order")).to_have_text(shown)

    page.goto(f"{server.url}/#/new")
    page.get_by_label("Name", exact=True).fill(model_name)
    page.get_by_label("Or type the classes").fill("a\nb")
    press(page, "Create model")
    expect(page.get_by_role("alert")).to_contain_text("already a model")
    assert api.get(f"/v1/models/{model_name}").json()["classes"] == ["cat", "dog", "bird"]


def test_resources_are_known_by_their_contents_and_shown_once_stored(visit, server, api, pets):
    files = {
        "cost_matrix.csv": ",cat,dog,bird\ncat,0,1,2\ndog,3,0,4\nbird,5,6,0\n",
        "class_counts.csv": "class,n\ndog,70\ncat,800\nbird,20\n",
        "hierarchy_v2.csv": "parent,child\npet,mammal\npet,bird\nmammal,cat\nmammal,dog\n",
    }
    page = visit(f"{server.url}/#/models/{pets}/data")
    drop(page, files)
    for name, kind in zip(files, ("costs", "counts", "hierarchy"), strict=True):
        expect(staged(page, name).get_by_label("Is", exact=True)).to_have_value(kind)
    expect(staged(page, "class_counts.csv")).to_contain_text("will replace the model's counts")
    store(page, 3)
    expect(cells(page, "The costs")).to_contain_text(["bird", "5", "6", "0"])
    expect(cells(page, "The hierarchy")).to_contain_text(["mammal", "cat, dog"])
    expect(cells(page, "Class order")).to_contain_text(["cat", "800", "dog", "70"])
    assert datasets(api, pets) == {}


def test_a_refusal_names_its_control_and_overwrites_nothing(visit, server, api, pets):
    upload(api, pets, "val", outputs(PETS, 60, seed=0))
    table = "p_cat,p_dog,p_bird,label,target,n,owner,price,city\n" + "".join(
        f"0.7,0.2,0.1,dog,{truth},2,o{row},9.5,Oslo\n"
        for row, truth in enumerate(["cat", "dog", "bird", "fish"])
    )
    page = visit(f"{server.url}/#/models/{pets}/data", refusals=[422, 409])
    drop(page, {"wide.npz": npz(logits=np.zeros((4, 7))), "val.csv": table})
    expect(staged(page, "wide.npz").get_by_role("alert")).to_contain_text("7")
    entry = staged(page, "val.csv")
    expect(entry.get_by_role("alert")).to_contain_text("“Label column”")
    expect(entry.get_by_role("alert")).not_to_contain_text("=")
    entry.get_by_label("Label column").select_option("target")
    expect(entry.get_by_role("alert")).to_contain_text("“Out-of-scope label”")
    entry.get_by_label("Out-of-scope label").fill("fish")
    page.keyboard.press("Tab")
    expect(entry).to_contain_text("4 rows of probabilities, 3 labelled")

    for control, column in {"Weight": "n", "Group": "owner", "Amount": "price"}.items():
        entry.get_by_label(f"{control} column").select_option(column)
    entry.get_by_role("group", name="Segment columns").get_by_label("city").check()
    expect(entry.get_by_role("region", name="As it was read")).to_contain_text("Oslo")
    press(page, "Upload")
    expect(entry.get_by_role("alert")).to_contain_text("use “Replace the stored dataset”")
    assert datasets(api, pets)["val"]["rows"] == 60
    entry.get_by_label("Replace the stored dataset").check()
    store(page, 1)
    [stored] = datasets(api, pets).values()
    assert stored["row_columns"] == ["weights", "groups", "amounts", "segments.city"]
    assert stored["out_of_scope_rows"] == 1
    expect(page.get_by_role("region", name="Datasets")).to_contain_text("the segment “city”")
