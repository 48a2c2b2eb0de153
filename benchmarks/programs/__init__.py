"""Whole programs from many fields, small and large."""

from programs import networks, numerics

WORKLOADS = networks.WORKLOADS | numerics.WORKLOADS
