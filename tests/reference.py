"""Scores by one plain forward pass for each sequence, to check the tuned path against."""

import numpy as np
import torch

from explore.prompts.render import NEUTRAL_QUESTION, Prompt, render_question


@torch.inference_mode()
def plain_logprobs(checkpoint, settings, prompt, spellings=("a",), prefix=""):
    tokenizer, network = checkpoint.tokenizer, checkpoint.network

    def tokens(question, reply=None):
        turn = render_question(Prompt(prompt.context, question, prompt.options), settings.scoring)
        messages = [{"role": "system", "content": settings.system_prompt}, {"role": "user", "content": turn}]
        if reply is not None:
            messages.append({"role": "assistant", "content": reply})
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=reply is None)
        return tokenizer.encode(text.removesuffix("\n") if reply else text + prefix, add_special_tokens=False)

    def logprobs(ids):
        return network(torch.tensor([ids], device=network.device)).logits[0].float().log_softmax(-1)

    def likelihood(question, reply):
        ids = tokens(question, reply)
        rows = logprobs(ids)
        return sum(float(rows[at - 1, ids[at]]) for at in range(len(tokens(question)), len(ids)))

    if settings.scoring == "letter":
        last = logprobs(tokens(prompt.question))[-1]
        letters = [chr(ord("a") + at) for at in range(len(prompt.options))]
        ways = {"a": "{}".format, "A": str.upper, " a": " {}".format, " A": lambda each: f" {each.upper()}"}
        ids = [[tokenizer.encode(ways[way](each))[-1] for way in spellings] for each in letters]
        values = last[torch.tensor(ids)].logsumexp(-1).tolist()
    else:
        values = [likelihood(prompt.question, o) - likelihood(NEUTRAL_QUESTION, o) for o in prompt.options]
    return np.array(values) - np.logaddexp.reduce(values)
