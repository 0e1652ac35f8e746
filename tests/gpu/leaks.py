"""usage: leaks.py leak | no_leak | trainer. Training loops; each leak's line has a comment."""

import collections
import random
import sys

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 4096


def model():
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(VOCABULARY, 256), *layers, nn.Linear(256, VOCABULARY))


def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())  # leak: 4 bytes a step


def loop(leaks):
    net, kept, recent = model().cuda(), [], collections.deque(maxlen=20)
    optimizer = torch.optim.AdamW(net.parameters(), 1e-4)
    for _ in range(200):
        tokens = torch.randint(VOCABULARY, (8, random.choice([128, 192, 256])), device="cuda")
        logits = net(tokens)
        loss = loss_of(logits, tokens)
        loss.backward()  # leak: a gradient
        recent.append(logits.detach().mean(0))
        if leaks:
            kept.append(logits[:, -1].detach().softmax(-1))  # leak: an output
            kept += [loss.detach(), net[1].self_attn.out_proj.weight.grad]
        optimizer.step()
        optimizer.zero_grad()


def trainer():
    import transformers

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = model()

        def forward(self, tokens):
            return {"loss": loss_of(self.net(tokens), tokens)}

    def record_activations(module, inputs, output):
        seen.append(output.detach().abs())  # hook

    seen, wrapped = [], Model()
    wrapped.net[1].register_forward_hook(record_activations)
    data = [{"tokens": torch.randint(VOCABULARY, (128,))} for _ in range(800)]
    arguments = transformers.TrainingArguments("out", max_steps=100, report_to=[], save_strategy="no")
    transformers.Trainer(wrapped, arguments, train_dataset=data).train()


if __name__ == "__main__":
    random.seed(0)
    trainer() if sys.argv[1] == "trainer" else loop(sys.argv[1] == "leak")
    print("peak", torch.cuda.max_memory_allocated())
