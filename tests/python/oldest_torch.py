"""The tests that the oldest supported PyTorch cannot pass, by reason. Each must fail there, or it leaves this list."""

EXPECTED_FAILURES = {
    "PyTorch 2.11 cannot export or save this program": [
        "test_an_error_inside_a_transform_leaves_it",
        "test_a_file_names_no_other_function_inside_a_transform",
        "test_ops_that_run_in_pytorch_and_blocks_within_blocks",
        "test_what_tracing_assumed_is_checked[<lambda>1]",
        "test_the_rest_of_the_program_is_compiled_around_them[transforms-False]",
        "test_the_rest_of_the_program_is_compiled_around_them[higher_order_ops-False]",
        "test_inputs_and_results_nest",
    ],
    "its decomposition leaves the check out of the file": ["test_an_effect_still_raises"],
    "its fake kernels fail on CUDA's recurrent cells": [
        "test_each_op_that_it_lists_for_cuda",
        "test_inside_ops_that_it_does_not_list[products",
    ],
    "its eager accepts this call": [
        "test_what_eager_rejects_is_rejected[aten.group_norm.default0]",
        "test_what_eager_rejects_is_rejected[aten.group_norm.default1]",
        "test_a_destination_that_overlaps_is_rejected[<lambda>2]",
    ],
    "its eager differs from the newest at a negative zero, an infinity or NaN": [
        "test_the_sign_of_zero",
        "test_interpolation_reads_the_elements_that_eager_does[linear-1]",
        "test_interpolation_reads_the_elements_that_eager_does[trilinear-3]",
        "test_gradients_at_ties_and_at_nan",
    ],
    "its Dynamo leaves a function to eager for good after a call under a transform": [
        "test_vmap_around_a_compiled_function",
        "test_tangents_between_plain_calls",
    ],
    "its Dynamo traces each call of a region": ["test_layers_that_are_alike_are_still_traced_once"],
    "its torch.compile lacks isolate_recompiles": ["test_the_examples_run_as_shown[docs/sizes.md]"],
}
