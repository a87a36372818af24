from labcore.analysis.subject import PointRequest, Results, Subject
from labcore.landscape.density import mean_density, negative_mass, quadratures
from labcore.landscape.snapshot import Snapshot
from labcore.registry import register
from labcore.settings import setting


class SpectrumRequest(PointRequest):
    probes: int = setting(
        4, "Random starting vectors. More of them make the heights less noisy.", ge=1, le=100
    )
    iterations: int = setting(
        64,
        "Lanczos steps from each starting vector. More of them tell closer eigenvalues apart.",
        ge=4,
        le=500,
    )


@register(
    "analysis",
    "spectrum",
    label="Spectral density",
    description="How all the Hessian's eigenvalues are spread: the flat bulk, the sharp outliers "
    "and the negative tail.",
    settings=SpectrumRequest,
    order=20,
)
def spectrum(subject: Subject, request: SpectrumRequest) -> Results:
    snapshot = Snapshot(subject.model, subject.sample.loss, subject.sample.batches)
    rules = []
    for rule in quadratures(snapshot, request.probes, request.iterations, subject.experiment.seed):
        rules.append(rule)
        density = mean_density(rules)
        mass, resolution = negative_mass(rules)
        result = {
            "nodes": density.nodes.tolist(),
            "weights": density.weights.tolist(),
            "probes": len(rules),
            "iterations": density.iterations,
            "parameters": snapshot.size,
            "resolution": resolution,
            "negative_mass": mass,
        }
        yield result, len(rules) == request.probes
