"""The names under which learners' attributes and state-dict entries are stored. Released snapshots depend on them."""

from typing import Final

# Attribute name to stored name. Any other attribute is stored under its own name.
STORED_NAMES: Final = {
    # All learners
    "center": "centre",
    "hidden_layer": "first",
    "output_layer": "last",
    "step_counts": "steps",
    # AutoLearner
    "job_count": "rounds",
    "structure_weight": "structure",
    "latent_mixture": "memory",
    "cluster_weights": "shares",
    "cluster_means": "centres",
    "cholesky_factors": "root",
    "residual_rms": "residual",
    # CultLearner
    "is_learning": "learning",
    "is_armed": "armed",
    "step_count": "steps",
    "last_switch_step": "entered_at",
    "stream_state": "ledger",
    "pending_images": "waiting",
    "log_kl_statistics": "usual",
    # IrclLearner
    "images_since_new_label": "since_unseen",
    "session_count": "sessions",
    "classifier": "recogniser",
    "squared_norm_sums": "squares",
}


def get_stored_name(path: str) -> str:
    """Translate each component of the dotted attribute `path`."""
    return ".".join(STORED_NAMES.get(component, component) for component in path.split("."))
