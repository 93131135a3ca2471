import pathlib

import pytest

from compiler_opt.measure import source_names


def choose(*compiled, known=()):
    files = [source_names.SourceFile(*own.split()) for own in compiled]
    return source_names.choose(files, pathlib.Path("/build"), known)


@pytest.mark.parametrize(
    ("paths", "endings"),
    [
        (["/p/src/u.c"], ["u.c"]),
        (["/p/u.c", "/p/a/u.c", "/p/b/c/u.c"], ["u.c", "a/u.c", "b/c/u.c"]),
        (["/build/x/Unity/u.c", "/build/y/Unity/u.c"], ["x/Unity/u.c", "y/Unity/u.c"]),
        (["/build/made/u.c", "/p/u.c"], ["made/u.c", "u.c"]),
        (["/build/u.c", "/p/u.c"], ["build/u.c", "p/u.c"]),
    ],
)
def test_an_ending_has_no_more_of_a_path_than_tells_files_apart(paths, endings):
    assert choose(*(f"{path} {path}" for path in paths)) == dict(
        zip(endings, paths, strict=True)
    )


def test_files_that_are_given_by_one_name_get_two():
    found = choose("u.c /p/a/u.c", "u.c /p/b/u.c", "../v.c /p/v.c")
    assert found == {"a/u.c": "/p/a/u.c", "b/u.c": "/p/b/u.c", "v.c": "../v.c"}


def test_a_profile_from_elsewhere_is_matched_by_the_longest_ending():
    files = [f"/p/{name}/u.c /p/{name}/u.c" for name in "abc"]
    found = choose(*files, known={"../b/u.c", "/old/c/u.c"})
    assert found == {"a/u.c": "/p/a/u.c", "b/u.c": "../b/u.c", "c/u.c": "/old/c/u.c"}
    assert source_names.needed(found | {"v.c": "v.c"}, ["../b/u.c"]) == found
