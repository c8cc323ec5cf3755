"""These are the preprocessings that image classifiers are usually trained with."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from nattack_core.adapters.models.base import Connection
from nattack_core.adapters.models.feeding import IMAGENET
from nattack_core.kernels.project import Feed

_ANY_CHANNELS = [Feed(), Feed(255.0), Feed(1 / 255), Feed(1.0, (0.5,), (0.5,)), Feed(1.0, (0.5,))]
_GREY = [Feed(1.0, (0.1307,), (0.3081,))]  # MNIST
_COLOUR = [
    IMAGENET,
    Feed(1.0, (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)),  # CIFAR-10
    Feed(255.0, (123.68, 116.779, 103.939)),  # Caffe and Keras
]


def usual_feeds(connection: Connection, channels: int) -> Iterator[tuple[str, Feed]]:
    """Yield each alternative to the connection's own preprocessing, with its description."""
    own, colour = connection.feed, channels == 3
    feeds, tried = [], {own}
    if configured := connection.configured():
        folder, feed = configured
        feed = dataclasses.replace(feed, channels_last=own.channels_last)
        if feed != own and {len(feed.mean), len(feed.std)} <= {1, channels}:
            tried.add(feed)
            yield f"{feed_in_words(feed)}, which the config in the folder {folder} gives", feed
    for reverse in (False, True) if colour else (False,):
        for usual in (own, *_ANY_CHANNELS, *(_COLOUR if colour else _GREY)):
            feed = dataclasses.replace(
                usual, reverse_channels=reverse, channels_last=own.channels_last
            )
            if reverse and usual is not own:
                feed = dataclasses.replace(feed, mean=feed.mean[::-1], std=feed.std[::-1])
            feeds.append(feed)
    where = "and nothing else" if connection.preprocessed else "applied inside the callable"
    yield from (
        (f"{feed_in_words(feed)} {where}", feed)
        for feed in dict.fromkeys(feeds)
        if feed not in tried
    )
    if colour and connection.input_layout == "flat":
        other = dataclasses.replace(own, channels_last=not own.channels_last)
        yield f"the images passed as an {'NHWC' if other.channels_last else 'NCHW'} array", other


def feed_in_words(feed: Feed) -> str:
    def numbers(values: tuple[float, ...]) -> str:
        return ",".join(f"{value:g}" for value in values)

    parts = [f"scale={feed.scale:g}"]
    if feed.mean != (0,):
        parts.append(f"mean={numbers(feed.mean)}")
    if feed.std != (1,):
        parts.append(f"std={numbers(feed.std)}")
    if feed.reverse_channels:
        parts.append("channels=bgr")
    return " ".join(parts)
