import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bot.embeddings.local import DIMENSIONS, LocalEmbedder
from bot.embeddings.similarity import compute_similarity

EMBEDDER = LocalEmbedder()
embed_texts = EMBEDDER.embed_texts


def run_python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)


def test_any_text_embeds_to_unit_vector():
    vectors = embed_texts(["I was charged twice", "", "half an emoji \ud83d", "word " * 100_000])
    assert vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1, 1, 1], abs=1e-4)


def test_empty_input_embeds_to_empty_matrix():
    assert embed_texts([]).shape == (0, DIMENSIONS)


def test_embedding_is_independent_of_batch_and_concurrent_threads():
    texts = [f"invoice {'very ' * n}late" for n in range(20)]
    with ThreadPoolExecutor(4) as pool:
        individual_vectors = np.concatenate(list(pool.map(embed_texts, [[text] for text in texts])))
    assert np.array_equal(individual_vectors, embed_texts(texts))


def test_paraphrase_is_more_similar_than_unrelated_question():
    assert compute_similarity(EMBEDDER, "I can't log in", "I still can't sign in") > 0.75
    assert compute_similarity(EMBEDDER, "How do I upgrade my plan?", "How do I cancel my plan?") < 0.65


@pytest.mark.parametrize(("a", "b"), [("👍", "😡"), ("ลืมรหัสผ่าน", "ขอคืนเงิน"), ("Я забыл пароль", "Верните деньги")])
def test_unsupported_texts_are_similar_only_when_equal(a, b):
    assert (compute_similarity(EMBEDDER, a, b), compute_similarity(EMBEDDER, a, a)) == (0, 1)


def test_import_does_not_load_slow_dependencies():
    result = run_python(
        "import sys, bot.routing.classifier, bot.knowledge\n"
        "print({'fastembed', 'sklearn', 'pypdf', 'markdownify'} & set(sys.modules))"
    )
    assert result.stdout == "set()\n"


def test_cached_model_loads_without_network():
    embed_texts(["fill the cache"])
    result = run_python(
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(1))\n"
        "from bot.embeddings.local import LocalEmbedder\n"
        "LocalEmbedder().embed_texts(['hello'])"
    )
    assert result.returncode == 0


def test_failed_model_download_raises_setup_error_with_cache_directory(tmp_path):
    result = run_python(
        "from bot.embeddings.local import LocalEmbedder; LocalEmbedder().embed_texts(['hello'])",
        XDG_CACHE_HOME=str(tmp_path),
        HF_HUB_OFFLINE="1",
    )
    error = result.stderr.splitlines()[-1]
    assert error.startswith("bot.errors.SetupError")
    assert str(tmp_path) in error
