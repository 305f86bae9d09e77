import pandas as pd
import pytest

from cas_core.circuits.knockouts import knock_out_sentences


def said_of(**classes):
    """Each class has its recall before and after, and the change in its logit."""
    rows = pd.DataFrame(classes.values(), columns=["before", "after", "logit_change"])
    rows = rows.assign(domain="art", images=10, change=rows["after"] - rows["before"])
    return knock_out_sentences(rows.assign(**{"class": list(classes)}), ["dog"]).striptags()


@pytest.mark.parametrize(("logit", "worst"), [(-1, "horse"), (-3, "house")])
def test_of_classes_that_move_alike_it_names_one_that_fell(logit, worst):
    moves = {"cat": (0.5, 0.6, 9), "horse": (0.9, 0.8, -2), "house": (0.8, 0.7, logit)}
    text = said_of(**moves, dog=(1, 0.9, -1))
    assert text.startswith("The recall of dog falls from 100% to 90% in art.")
    assert f"Of the others, {worst} in art falls most" in text and "cat" not in text
    assert text.endswith("Accuracy goes from 80.0% to 75.0%.")


def test_the_studied_class_is_named_even_where_it_stays():
    assert said_of(cat=(0.5, 0.9, 2), dog=(0.7, 0.7, -0.25)) == (
        "The recall of dog stays at 70% in art (its logit moves by -0.25). "
        "No other class falls. Accuracy goes from 60.0% to 80.0%."
    )
