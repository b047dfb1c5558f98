from mindspore import nn


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.linear = nn.Dense(3, 4)
        self.activation = nn.LeakyReLU()

    def construct(self, x):
        return self.activation(self.linear(x))


def make_model():
    return Net()
