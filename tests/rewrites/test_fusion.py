import ulna
from ulna.layers import Unary


def test_a_long_chain_fuses_into_a_few_kernels_that_compile():
    graph = ulna.Graph()
    x = graph.input("x", (3,))
    for _ in range(421):
        x = graph.add(Unary("negate"), x)
    graph.output(x, "y")
    assert len(ulna.optimize(graph, backends=["cpu"]).parts[0].workloads) == 2
    assert ulna.load(graph, backends=["cpu"]).run([1, 2, 3])["y"].tolist() == [-1, -2, -3]
