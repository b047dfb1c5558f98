"""vit.py on MindSpore."""

import mindspore as ms
from mindspore import nn, ops

DTYPE = ms.float32
WIDTH, PATCHES = 12, 4


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm1 = nn.LayerNorm((WIDTH,), epsilon=1e-6, dtype=DTYPE)
        self.norm2 = nn.LayerNorm((WIDTH,), epsilon=1e-6, dtype=DTYPE)
        self.attention = nn.MultiheadAttention(WIDTH, num_heads=2, batch_first=True, dtype=DTYPE)
        self.mlp = nn.SequentialCell(
            nn.Dense(WIDTH, 24, dtype=DTYPE), nn.GELU(approximate=False), nn.Dense(24, WIDTH, dtype=DTYPE)
        )
        self.layer_scale = ms.Parameter(ops.ones(WIDTH, DTYPE))

    def construct(self, x):
        y = self.norm1(x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        return x + self.layer_scale * self.mlp(self.norm2(x))


class ViT(nn.Cell):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, stride=4, has_bias=True, dtype=DTYPE)
        self.token = ms.Parameter(ops.zeros((1, 1, WIDTH), DTYPE))
        self.positions = ms.Parameter(ops.zeros((1, PATCHES + 1, WIDTH), DTYPE))
        self.block = Block()
        self.norm = nn.LayerNorm((WIDTH,), epsilon=1e-6, dtype=DTYPE)
        self.head = nn.Dense(WIDTH, 6, dtype=DTYPE)

    def construct(self, images):
        x = self.patches(images).reshape(-1, WIDTH, PATCHES).swapaxes(1, 2)
        x = ops.cat((ops.tile(self.token, (x.shape[0], 1, 1)), x), 1) + self.positions
        x = self.norm(self.block(x))
        y = self.head(x[:, 0])
        return {"embedding": y / ops.sqrt(ops.sum(y**2, -1, keepdim=True)), "pooled": ops.mean(x[:, 1:], 1)}


def make_model():
    return ViT()
