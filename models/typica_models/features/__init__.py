"""Feature spaces, and the fixed feature extractors. Importing this package does not import torch; its modules may.

| Space | Defined by | Used for |
|---|---|---|
| `gradients` | `gradients.GRADIENT_SPACE` | The classifier, and the fixed part of an `auto` embedding |
| `auto`, `cult`, `ircl` | `Learner.get_embedding_space` | A stream's learned embeddings |
| `backbone-pooled` | `Backbone.pooled_space` | Change detection and the classifier, on a stream with a backbone |
| `backbone-unit` | `Backbone.unit_space` | Search and novelty |
| `patches` | `inspection.get_patch_space` | Inspection |
"""

from typica_models.features.space import FeatureSpace, Metric

__all__ = ["FeatureSpace", "Metric"]
