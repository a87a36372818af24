import numpy as np

from labcore.methods.parts.memory import Memory


def test_reservoir_holds_every_sample_equally_often():
    random, held = np.random.default_rng(0), np.zeros(20)
    for _ in range(3000):
        memory = Memory(5, random)
        for ids in np.array_split(np.arange(20), 3):
            memory.offer(ids)
        assert len(set(memory.ids)) == 5
        held[memory.ids] += 1
    # Each share is 5/20, with a standard error of 0.008.
    np.testing.assert_allclose(held / 3000, 0.25, atol=0.032)


def test_balanced_memory_gives_a_small_class_all_it_has():
    labels = np.array([0] * 10 + [1] * 10 + [2])
    memory = Memory(7, np.random.default_rng(0))
    memory.rebalance(np.arange(10), labels)
    memory.rebalance(np.arange(10, 21), labels)
    assert np.bincount(labels[memory.ids]).tolist() == [3, 3, 1]


def test_a_draw_is_without_repeats_and_at_most_the_whole_memory():
    memory = Memory(4, np.random.default_rng(0))
    assert len(memory.draw(3)) == 0
    memory.offer(np.arange(4))
    assert sorted(memory.draw(9)) == [0, 1, 2, 3]
