from forcebench.analysis import releases
from forcebench.records import write_json


def test_a_route_is_ok_under_a_release_only_if_all_its_cells_are(record, tmp_path):
    def route(task, status):
        return record("functional", model="tensornet_small", task=task, status=status)

    runs = {
        "2.10.0": [route("forces", "ok"), route("train", "wrong")],
        "2.9.1": [route("forces", "ok"), route("train", "ok")],
        "2.11.0": [record("custom_op_compile", model="mace_small", task="train")],
    }
    for release, records in runs.items():
        for number, one in enumerate(records):
            write_json(tmp_path / release / "records" / f"{number}.json", one)
    listing = releases.listing(tmp_path).without("subject")
    assert listing.header == ["model", "strategy", "2.9.1", "2.10.0", "2.11.0"]
    assert listing.rows == [
        ["tensornet_small", "functional", "ok", "wrong", "-"],
        ["mace_small", "custom_op_compile", "-", "-", "ok"],
    ]
