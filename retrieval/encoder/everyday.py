"""Measure how much a model likens any two everyday remarks, whatever they are about."""

from contextmode.retrieval.encoder.spec import Model, Vectors

# Model-written, and each on another subject, so that their mean holds a manner and no topic.
_REMARKS = (
    "I left my gloves on the bus this morning.",
    "We had soup for dinner last night.",
    "My cousin is painting her hallway.",
    "That sounds lovely, I hope it goes well.",
    "I finally finished the report on Tuesday.",
    "The neighbours were noisy again.",
    "It took longer than I expected.",
    "I used to collect stamps as a child.",
    "They have changed the opening hours.",
    "My knee feels a bit better now.",
    "We saw a heron by the river.",
    "I will have a look and let you know.",
    "我昨天把窗户擦了一遍。",
    "我们周末去看了一场话剧。",
    "同事说这条路经常堵车。",
    "最近有点忙，过几天再说吧。",
)


def everyday_vector(model: Model) -> Vectors:
    """Return the mean vector of the remarks. It is not of unit length."""
    mean: Vectors = model.embed([model.spec.text_prefix + text for text in _REMARKS]).mean(axis=0)
    return mean
