"""What can be computed from masks. Each job has a module for files and one for a mask in memory.

| Job | Files | In memory | Built on |
|---|---|---|---|
| Scoring | `evaluation` | `metrics` | `surface_distances` |
| Measuring | `measurement` | `measures` | `graph_extraction` and the other `graph_` steps, `mesh` |
| Gap repair | | `gaps` | `gap_ends`, `gap_paths` |

Below them lie `graph`, `skeleton`, `thinning`, `pieces`, `voxels` and `arrays`.
"""
