interpreter_sources = files(
  'contractions.cpp',
  'decoded_product.cpp',
  'interpreter.cpp',
  'node_evaluator.cpp',
  'plain_loops.cpp',
  'product_in_runs.cpp',
  'routines.cpp',
  'tiled_product.cpp',
  'vector_product.cpp',
)
