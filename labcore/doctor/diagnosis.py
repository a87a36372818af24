"""What a failed check means, and what to do about it."""

import re
from contextlib import suppress
from dataclasses import dataclass

import torch

from labcore.devices.inventory import nvidia
from labcore.doctor.kernels import Answers
from labcore.errors import UserError
from labcore.out_of_memory import is_out_of_memory

# The last line of builds that runs on CUDA 12's drivers, and on Maxwell, Pascal and Volta cards.
_OLDER_BUILD = "cu126"
_NEWER_BUILD, _FIRST_DRIVER_OF_NEWER = "cu130", 580
_UPDATE = "Update its driver, and reinstall torch."
_OLD_DRIVER = re.compile(r"driver on your system is too old|driver version is insufficient")


@dataclass(frozen=True)
class Diagnosis:
    problem: str
    hint: str
    passing: bool = False
    """Whether it may go away with nothing changed."""


def diagnose(error: Exception, device: torch.device) -> Diagnosis:
    said = " ".join(str(error).strip().splitlines()[:1]).rstrip(".")
    if device.type == "cuda" and (known := _mismatch(said, device)):
        return known
    if is_out_of_memory(error) or re.search("out of memory|busy or unavailable|ALLOC_FAILED", said):
        hint = "Wait for the programs that use it, or end them."
        return Diagnosis(f"It is full or busy ({said}).", hint, passing=True)
    if isinstance(error, OSError):
        hint = "Free some space for temporary files, or set TMPDIR to another folder."
        return Diagnosis(f"A file could not be written or read ({said}).", hint, passing=True)
    kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return Diagnosis(f"{kind}{said}.", _UPDATE)


def wrong_numbers(answers: Answers, device: torch.device) -> Diagnosis:
    problem = "It gives wrong numbers: some are not finite."
    if answers.deviation < torch.inf:
        problem = (
            f"It gives wrong numbers: they are off by {answers.deviation:.1e} of their size, where "
            f"rounding explains {answers.tolerance:.0e}."
        )
    causes = " Faulty memory or overclocking can also cause this." * (device.type == "cuda")
    return Diagnosis(problem, f"Distrust the runs that were trained on it. {_UPDATE}{causes}")


def _mismatch(said: str, device: torch.device) -> Diagnosis | None:
    """Between torch's build and NVIDIA's driver or card."""
    card = next(iter(nvidia().cards), None)
    if not (torch.version.cuda or torch.version.hip):
        return Diagnosis(
            "This torch is built for the CPU only, as PyPI's is for Windows, and cannot use the "
            f"{card.name if card else 'GPU'}.",
            f"Install one for CUDA: {_installing(_build_for(card.driver if card else ''))}.",
        )
    if not torch.version.cuda:
        return None
    if _OLD_DRIVER.search(said):
        driver = f"NVIDIA's driver {card.driver}" if card else "NVIDIA's driver"
        other = f", or install an older build: {_installing(_OLDER_BUILD)}"
        return Diagnosis(
            f"{driver} is too old for this torch, which is built for CUDA {torch.version.cuda}.",
            f"Update the driver{'' if torch.version.cuda.startswith('12.') else other}.",
        )
    with suppress(RuntimeError, ValueError):  # CUDA has not started, or the build lists no cards
        major, minor = torch.cuda.get_device_capability(device)
        built = [
            int(number) for number in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))
        ]
        too_old, too_new = 10 * major + minor < min(built), major > max(built) // 10
        if too_old or (too_new and "no kernel image" in said):
            return Diagnosis(
                f"The card's compute capability is {major}.{minor}, and this torch has kernels "
                f"only for {min(built) / 10} to {max(built) / 10}.",
                f"Install a build for {'older' if too_old else 'newer'} cards: "
                f"{_installing(_OLDER_BUILD if too_old else _NEWER_BUILD)}.",
            )
    return None


def _build_for(driver: str) -> str:
    major = driver.partition(".")[0]
    return (
        _OLDER_BUILD if major.isdecimal() and int(major) < _FIRST_DRIVER_OF_NEWER else _NEWER_BUILD
    )


def _installing(build: str) -> str:
    return (
        f"start run.py with FLATLAB_TORCH={build}, or in an environment of your own run "
        "'pip install --force-reinstall torch torchvision "
        f"--index-url https://download.pytorch.org/whl/{build}'"
    )
