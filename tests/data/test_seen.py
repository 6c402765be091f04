import unicodedata

import numpy as np
import pytest

from dvcos_jax import DvcosError
from dvcos_jax.common import arrays
from dvcos_jax.data.copies import Hashes, fingerprints
from dvcos_jax.data.seen import UNKNOWN, Seen
from dvcos_jax.migrations.data import upgrade_seen


def prose(count, words=60, seed=0, letters="abcdefghijklmnopqrstuvwxyz", space=" "):
    rng = np.random.default_rng(seed)
    known = ["".join(rng.choice(list(letters), 4)) for _ in range(500)]
    return [space.join(rng.choice(known, words)) for _ in range(count)]


def families(texts):
    return len(set(Hashes.of(texts).families()))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Café au lait", unicodedata.normalize("NFD", "CAFÉ\xa0au  lait !")),
        ("it isn't here", "it isn\u2019t\u200e here"),
        ("Too late [ticket #123456]", "Too late [ticket #9071]"),
        ("order 5550123 never came", "order 77810034 never came"),
        ("printer on fire [SUP-123]", "printer on fire [SUP-4567]"),
        ("so true https://t.co/aBc", "so true http://x.org/q?r=1"),
        ("2024-01-05 disk full", "2023-11-17 disk full"),
        (
            "订单还没有到 请帮我查一下好吗 谢谢你们 123456",
            "订单还没有到 请帮我查一下好吗 谢谢你们 987654",
        ),
        (("a cat", "a dog"), ("A dog.", "A cat.")),
    ],
)
def test_these_are_copies(first, second):
    assert families([first, second]) == 1
    assert Seen.of([first]).with_label([second]).all()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("please switch the kitchen lights on", "please switch the kitchen lights off"),
        ("I would come here again", "I would not come here again"),
        ("I give it 1 of 5", "I give it 5 of 5"),
        ("well :)", "well :("),
        ("item 123456", "item 654321"),
        ("!!", "??"),
        ("it fell to -100 today", "it fell to -200 today"),
        ("see you, 很好123456", "see you, 很差123456"),
        (("a cat", "a dog"), ("a cat", "a cow")),
    ],
)
def test_these_are_not(first, second):
    assert families([first, second]) == 2
    assert not Seen.of([first]).with_label([second]).any()


@pytest.mark.parametrize("script", [{}, {"letters": "กขคงจฉชซญดตถทธนบปผ", "space": ""}])
def test_near_copies_are_found_and_other_texts_are_not(script):
    texts, names = prose(300, **script), prose(900, 1, seed=1, **script)
    edited = [f"{names[i]} {texts[i % 300]} {names[-i]}" for i in range(900)]
    found = Hashes.of(edited).families().reshape(3, 300)
    assert (found == found[0]).all()
    assert len(set(found[0])) == 300
    seen = Seen.of(texts[:150]).with_label(edited[:300])
    assert seen.tolist() == [True] * 150 + [False] * 150


@pytest.mark.parametrize("count", [30, 1000])
def test_a_long_footer_makes_no_copies(count):
    (footer,) = prose(1, 200, seed=1)
    texts = [f"{text} {footer}" for text in prose(2 * count, 20)]
    assert families(texts) == 2 * count
    assert not Seen.of(texts[:count]).with_label(texts[count:]).any()


def test_the_labels_tell_a_much_repeated_text_from_a_template():
    texts, names = prose(5), prose(300, 1, seed=1)
    signed = [f"{texts[i % 5]} regards {name}" for i, name in enumerate(names)]
    by_text, by_name = [i % 5 % 2 for i in range(300)], [name < "n" for name in names]
    assert len(set(Hashes.of(signed, by_text).families())) == 5
    assert Seen.of(signed, labels=by_text).with_label(texts).all()
    assert len(set(Hashes.of(signed, by_name).families())) > 30


def test_an_id_that_decides_the_label_makes_no_copies():
    texts = [f"error code {50_000 + 7 * i}" for i in range(21)]
    assert len(set(Hashes.of(texts[:20], [0, 1] * 10).families())) == 20
    assert Seen.of(texts[:20], labels=[0, 1] * 10).with_label(texts).tolist() == [True] * 20 + [
        False
    ]
    assert len(set(Hashes.of(texts, [0] * 19 + [1] * 2).families())) == 1


def test_seen_rows_are_left_out_of_a_score_and_the_protocol_is_named():
    seen = Seen.of(["a", "b"], ["c"]) | Seen.from_stored(upgrade_seen(fingerprints(["d"])))

    def scored(texts, record=seen):
        rows, fields, _ = record.scored(list(texts))
        return rows.tolist(), *fields.values()

    assert scored("acde") == ([1, 3], "inductive", 2, 1)
    assert scored("ac") == ([1], "transductive", 1, 1)
    assert scored("ad") == ([0, 1], "training set", 2, 0)
    assert scored("ae", seen | UNKNOWN) == ([1], "unknown", 1, 0)
    assert scored("ad", seen.without_labels()) == ([0, 1], "transductive", 0, 2)
    with pytest.raises(DvcosError, match="had learnt the labels of all 2 texts"):
        seen.scored(["a", "b"], inherited=Seen.of(["a", "b"]))


@pytest.mark.parametrize("size", [1000, 5000, 9000, 100_000])
def test_a_cut_record_fits_its_size_and_says_what_it_has_lost(size):
    texts = prose(2000)
    small = Seen.of(texts[:1000], texts[1000:]).within(size)
    assert sum(a.nbytes for a in arrays.pack(small.to_stored())[1].values()) <= 1.05 * size
    small = Seen.from_stored(small.to_stored())
    assert small.has_all_labelled == small.with_label(texts[:1000]).all() == (size > 1000)
    assert small.has_all_unlabelled == (size > 9000)


def test_a_sample_of_signatures_notices_a_test_set_of_near_copies():
    texts = prose(400)
    small = Seen.of(texts[:300]).within(4000)
    assert 0.1 < small.share_of_signatures < 0.2
    near = [f"{text} again" for text in texts[:100]]
    assert (small.scored(near).is_new, small.may_know(near).all()) == (False, True)
    assert small.scored(near).fields["protocol"] == "unknown"
    assert small.scored(texts[200:]).is_new
    assert small.scored(texts[200:]).rows.tolist() == list(range(100, 200))
