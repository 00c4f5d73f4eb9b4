from hetero.record.files import claim_derived, write_derived


def contents(folder):
    return {file.name: file.read_text() for file in folder.glob("*.csv")}


def test_heteros_own_file_is_replaced_without_a_word(tmp_path):
    claim_derived(tmp_path)
    assert [write_derived(tmp_path, "results.csv", text) for text in "aab"] == [None] * 3
    assert contents(tmp_path) == {"results.csv": "b"}


def test_what_someone_else_has_written_or_edited_is_kept_and_named(tmp_path):
    claim_derived(tmp_path)
    for text in ("a task's", "with notes"):
        (tmp_path / "results.csv").write_text(text)
        notice = write_derived(tmp_path, "results.csv", "ours")
    assert "results.yours-2.csv" in notice
    kept = {"results.yours-1.csv": "a task's", "results.yours-2.csv": "with notes"}
    assert contents(tmp_path) == {"results.csv": "ours", **kept}


def test_the_file_of_a_release_that_kept_no_digests_is_taken_for_heteros(tmp_path):
    (tmp_path / "results.csv").write_text("old")
    assert write_derived(tmp_path, "results.csv", "new") is None
