import numpy as np

from dvcos_jax import DocVectorizer


def test_texts_that_share_all_their_common_ngrams_do_not_blame_the_learning_rate():
    texts = [f"the rare{n}" for n in range(20)]
    vectors = DocVectorizer(dimensions=300, random_state=0).fit_transform(texts)
    assert np.isfinite(vectors).all()
