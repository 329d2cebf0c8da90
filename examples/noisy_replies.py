"""A reply defence that adds Gaussian noise, as a multiple of each reply's own size.

splitrange run --set defence.reply=examples/noisy_replies.py:NoisyReplies --set defence.reply_noise=2
"""

import torch
from pydantic import Field

from splitrange.defences.reply import ReplyDefence
from splitrange.settings.section import Section


class NoisyReplies(ReplyDefence):
    class Options(Section):
        reply_noise: float = Field(1.0, ge=0)

    def reply(self, batch, gradient):
        return gradient + self.options.reply_noise * gradient.std() * torch.randn_like(gradient)
