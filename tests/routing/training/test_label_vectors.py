"""Workers and `eval` share the vectors of training labels through Redis."""

import numpy as np

from bot.routing.trainer import RouterTrainer
from bot.store.label_vectors import LabelVectorStore
from tests.privacy.helpers import erase_thread
from tests.routing.helpers import RECIPE_QUESTION, stub_triage


class RecordingEmbedder:
    def __init__(self, embedder, model_id):
        self._embedder, self.model_id, self.texts = embedder, model_id, []

    def __getattr__(self, name):
        return getattr(self._embedder, name)

    def embed_texts(self, texts):
        self.texts += texts
        return self._embedder.embed_texts(texts)


async def test_label_is_embedded_once_for_each_model_and_its_vector_is_erased_with_the_run(harness):
    stub_triage(harness, lambda text: "billing")
    thread = await harness.start_thread(RECIPE_QUESTION)
    run_id, desk = f"{thread['channel']}:{thread['ts']}", harness.services[0].desk
    await harness.stop()

    async def train_router(model_id):
        trainer = RouterTrainer(desk, harness.store)
        embedder = trainer.router.embedder = RecordingEmbedder(trainer.router.embedder, model_id)
        await trainer.refresh_router()
        (example,) = trainer.router.classifier.examples
        return len(embedder.texts), example.vector

    embed_counts, vectors = zip(*[await train_router(model_id) for model_id in "aab"], strict=True)

    assert embed_counts == (1, 0, 1)
    assert np.array_equal(vectors[0], vectors[1])
    vector_store = LabelVectorStore(harness.store)
    records = await vector_store.read_vectors([run_id])
    await erase_thread(harness.store, run_id)
    await vector_store.write_vectors(records)
    assert records and not await vector_store.read_vectors([run_id])
