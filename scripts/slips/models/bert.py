"""An encoder like BERT, with dropout as a layer, as a function and inside attention."""

import torch
from torch import nn
from torch.nn import functional

DTYPE = torch.float32
DROPOUT = 0.1
VOCABULARY, LENGTH, WIDTH, HEADS = 24, 6, 16, 2


class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH + 2, WIDTH)
        self.types = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, input_ids, token_types):
        x = self.words(input_ids) + self.types(token_types) + self.positions(torch.arange(LENGTH))
        return self.dropout(self.norm(x))


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x, mask=None):
        q, k, v = (
            layer(x).view(-1, LENGTH, HEADS, WIDTH // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, mask, DROPOUT if self.training else 0.0)
        return mixed.transpose(1, 2).reshape(x.shape)


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH)

    def forward(self, x):
        return self.down(self.act(self.up(x)))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.dense, self.dropout = (
            SelfAttention(),
            nn.Linear(WIDTH, WIDTH),
            nn.Dropout(DROPOUT),
        )
        self.attention_norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.ffn, self.output_norm = FeedForward(), nn.LayerNorm(WIDTH, eps=1e-12)

    def forward(self, x, mask=None):
        x = self.attention_norm(self.dropout(self.dense(self.attention(x, mask=mask))) + x)
        return self.output_norm(functional.dropout(self.ffn(x), DROPOUT, self.training) + x)


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.act = nn.Linear(WIDTH, WIDTH), nn.Tanh()

    def forward(self, x):
        return self.act(self.dense(x[:, 0]))


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings, self.layer, self.pooler = Embeddings(), Layer(), Pooler()
        self.classifier = nn.Linear(WIDTH, 3)

    def forward(self, input_ids=None, attention_mask=None, token_types=None):
        x = self.embeddings(input_ids, token_types)
        mask = (1.0 - attention_mask[:, None, None, :].to(x.dtype)) * torch.finfo(DTYPE).min
        x = self.layer(x, mask=mask)
        return self.classifier(functional.dropout(self.pooler(x), DROPOUT, self.training)), x


def make_model():
    model = Bert()
    for table in (model.embeddings.words, model.embeddings.positions, model.embeddings.types):
        nn.init.normal_(table.weight, std=0.02)
    return model.to(DTYPE)


def make_inputs():
    positions = torch.arange(LENGTH)
    return {
        "input_ids": torch.randint(VOCABULARY, (3, LENGTH)),
        "attention_mask": (positions < torch.tensor([[6], [4], [5]])).long(),
        "token_types": (positions >= torch.tensor([[3], [2], [2]])).long(),
    }


def loss(output):
    return functional.cross_entropy(output[0].float(), torch.tensor([2, 0, 1]))


def make_optimizer(parameters):
    # Adam's second moment underflows in float16.
    if torch.float16 == DTYPE:
        return torch.optim.SGD(parameters, lr=0.05)
    matrices = [weight for weight in parameters if weight.ndim > 1]
    vectors = [weight for weight in parameters if weight.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, lr=5e-5)
