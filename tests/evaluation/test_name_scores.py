from nocrek.evaluation.names import precision_curve, score_names


def test_names_are_scored_overall_and_one_by_one():
    photos = [("A", {"A"}), ("A", {"A", "B"}), ("B", set()), (None, {"B"}), (None, set())]
    report = score_names(photos, {"A": 3, "B": 5, "C": 1})
    assert (report["precision"], report["recall"], report["strangers"]) == (0.5, 0.6667, 2)
    each = [(it["name"], it["precision"], it["recall"], it["needs_photos"]) for it in report["names"]]
    assert each == [("A", 1, 1, False), ("B", 0, 0, True), ("C", None, None, True)]
    assert report["confusions"] == [{"true": "A", "said": "B", "count": 1}, {"true": None, "said": "B", "count": 1}]


def test_the_curve_has_one_point_for_each_confidence():
    assert precision_curve([(0.5, False), (0.9, True), (0.5, True)], 4) == [(0.9, 0.25, 1), (0.5, 0.5, 2 / 3)]
