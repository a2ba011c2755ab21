interpreter_sources = files(
  'contractions.cpp',
  'interpreter.cpp',
  'node_evaluator.cpp',
  'onednn.cpp',
  'plain_loops.cpp',
  'product_in_runs.cpp',
  'routines.cpp',
  'sorting.cpp',
  'vector_product.cpp',
)
