// The op table's contents, one family a file.
#pragma once

#include "ir/ops/op.h"

namespace tiercel {

void define_activation_ops(OpTable& table);
void define_activation_backward_ops(OpTable& table);
void define_antialiasing_ops(OpTable& table);
void define_arithmetic_ops(OpTable& table);
void define_attention_ops(OpTable& table);
void define_bag_ops(OpTable& table);
void define_bessel_ops(OpTable& table);
void define_concatenation_ops(OpTable& table);
void define_container_ops(OpTable& table);
void define_convolution_ops(OpTable& table);
void define_copy_ops(OpTable& table);
void define_distance_ops(OpTable& table);
void define_encoder_layer_ops(OpTable& table);
void define_factory_ops(OpTable& table);
void define_foreach_ops(OpTable& table);
void define_gamma_ops(OpTable& table);
void define_gather_ops(OpTable& table);
void define_grouped_product_ops(OpTable& table);
void define_histogram_ops(OpTable& table);
void define_linear_system_ops(OpTable& table);
void define_logic_ops(OpTable& table);
void define_loss_ops(OpTable& table);
void define_math_ops(OpTable& table);
void define_matmul_ops(OpTable& table);
void define_multilinear_ops(OpTable& table);
void define_normal_distribution_ops(OpTable& table);
void define_normalization_ops(OpTable& table);
void define_normalization_backward_ops(OpTable& table);
void define_padding_ops(OpTable& table);
void define_polynomial_ops(OpTable& table);
void define_pooling_ops(OpTable& table);
void define_python_ops(OpTable& table);
void define_quantized_ops(OpTable& table);
void define_random_ops(OpTable& table);
void define_rearrangement_ops(OpTable& table);
void define_reduction_ops(OpTable& table);
void define_repeat_ops(OpTable& table);
void define_scan_ops(OpTable& table);
void define_scatter_ops(OpTable& table);
void define_selection_ops(OpTable& table);
void define_sorting_ops(OpTable& table);
void define_upsampling_ops(OpTable& table);
void define_view_ops(OpTable& table);
void define_view_copy_ops(OpTable& table);
void define_warping_ops(OpTable& table);

void define_complex_algebra_ops(OpTable& table);
void define_complex_ops_by_parts(OpTable& table);
void define_complex_pointwise_ops(OpTable& table);
void define_complex_view_ops(OpTable& table);
void define_fft_ops(OpTable& table);
void define_istft_ops(OpTable& table);
void define_window_ops(OpTable& table);

void define_composite_complex_ops(OpTable& table);
void define_composite_fft_ops(OpTable& table);
void define_stft_ops(OpTable& table);
void define_composite_math_ops(OpTable& table);
void define_composite_layer_ops(OpTable& table);
void define_composite_linear_algebra_ops(OpTable& table);
void define_composite_shape_ops(OpTable& table);
void define_affine_ops(OpTable& table);
void define_einsum_ops(OpTable& table);
void define_recurrent_ops(OpTable& table);
void define_synonym_ops(OpTable& table);

inline void define_all_ops(OpTable& table) {
  define_activation_ops(table);
  define_activation_backward_ops(table);
  define_antialiasing_ops(table);
  define_arithmetic_ops(table);
  define_attention_ops(table);
  define_bag_ops(table);
  define_bessel_ops(table);
  define_concatenation_ops(table);
  define_container_ops(table);
  define_convolution_ops(table);
  define_copy_ops(table);
  define_distance_ops(table);
  define_encoder_layer_ops(table);
  define_factory_ops(table);
  define_foreach_ops(table);
  define_gamma_ops(table);
  define_gather_ops(table);
  define_grouped_product_ops(table);
  define_histogram_ops(table);
  define_linear_system_ops(table);
  define_logic_ops(table);
  define_loss_ops(table);
  define_math_ops(table);
  define_matmul_ops(table);
  define_multilinear_ops(table);
  define_normal_distribution_ops(table);
  define_normalization_ops(table);
  define_normalization_backward_ops(table);
  define_padding_ops(table);
  define_polynomial_ops(table);
  define_pooling_ops(table);
  define_python_ops(table);
  define_quantized_ops(table);
  define_random_ops(table);
  define_rearrangement_ops(table);
  define_reduction_ops(table);
  define_repeat_ops(table);
  define_scan_ops(table);
  define_scatter_ops(table);
  define_selection_ops(table);
  define_sorting_ops(table);
  define_upsampling_ops(table);
  define_view_ops(table);
  define_view_copy_ops(table);
  define_warping_ops(table);

  // These add to the ops above.
  define_complex_algebra_ops(table);
  define_complex_ops_by_parts(table);
  define_complex_pointwise_ops(table);
  define_complex_view_ops(table);
  define_fft_ops(table);
  define_istft_ops(table);
  define_window_ops(table);

  table.begin_composites();
  define_composite_math_ops(table);
  define_composite_layer_ops(table);
  define_composite_linear_algebra_ops(table);
  define_composite_shape_ops(table);
  define_affine_ops(table);
  define_einsum_ops(table);
  define_recurrent_ops(table);
  define_synonym_ops(table);
  define_composite_complex_ops(table);
  define_composite_fft_ops(table);
  define_stft_ops(table);
}

}  // namespace tiercel
