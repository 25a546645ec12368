"""Generative regression: a joint distribution of outputs and inputs, conditioned on the inputs."""

lazy from probreg.linear.joint.api import fit_joint as fit_joint
