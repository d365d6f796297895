/* Lowerings of the fused optimizers and of GradScaler's ops. Their lists come with one tensor each,
 * since the bridge makes a call for each parameter. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_optimizer_lowerings[] = {
    GRAFT_MACRO("lone(list)"
                " _ = require(len(list) == 1 & len(self) == 1);"
                " _ = require(shape(list[0]) == shape(self[0]) & same_dtype(list[0], self[0]));"
                " widen(list[0])"),
    GRAFT_MACRO("one_float(x)"
                " _ = require(numel(x) == 1 & dtype_of(x) == float32);"
                " reshape(x, [1])"),

    GRAFT_LOWER("_amp_foreach_non_finite_check_and_unscale_", RAW, FLOATS,
                "x = lone(self);"
                " flat = flattened(x);"
                " found_inf := where(all(abs(flat) < inf, 0), one_float(found_inf), 1);"
                " self := [x * one_float(inv_scale)];"),
    /* GradScaler's scale shrinks after an overflow, and grows after enough steps without one. */
    GRAFT_LOWER("_amp_update_scale_", RAW, REALS,
                "_ = require(numel(self) * numel(growth_tracker) * numel(found_inf) == 1);"
                " _ = require(dtype_of(self) == float32 & dtype_of(found_inf) == float32);"
                " _ = require(dtype_of(growth_tracker) == int32 & holds(int32, growth_interval));"
                " streak = growth_tracker + 1;"
                " is_due = streak == growth_interval;"
                " grown = self * scale_growth_factor;"
                " kept = where(is_due & abs(grown) < inf, grown, self);"
                " self := where(found_inf, self * scale_backoff_factor, kept);"
                " growth_tracker := where(truth(found_inf) | is_due, 0, streak);"),

    /* After an overflow, a step changes nothing. */
    GRAFT_MACRO("stepped(list, value)"
                " [!given(found_inf) ? value"
                " : where(one_float(found_inf) == 1, lone(list), value)]"),
    GRAFT_MACRO("unscaled() given(grad_scale) ? lone(grads) / one_float(grad_scale) : lone(grads)"),
    GRAFT_MACRO("written_back() given(grad_scale) ? stepped(grads, unscaled()) : none"),
    /* The gradient to descend along, which has to outlast the write to the parameter. */
    GRAFT_MACRO("descent(decay)"
                " g = maximize ? -unscaled() : unscaled();"
                " decay == 0 ? g : stored(g + decay * lone(self))"),
    GRAFT_MACRO("one_value(x)"
                " _ = require(numel(x) == 1);"
                " reshape(cast(x, lone(self)), [1])"),
    GRAFT_MACRO("step_number() _ = require(len(state_steps) == 1); one_value(state_steps[0])"),

    GRAFT_LOWER("_fused_sgd_ _fused_sgd_.tensor_lr", RAW, FLOATS,
                "_ = require(len(momentum_buffer_list) == (momentum != 0));"
                " g = descent(weight_decay);"
                " speed = momentum == 0 | is_first_step ? g"
                " : momentum * lone(momentum_buffer_list) + (1 - dampening) * g;"
                " move = nesterov & momentum != 0 ? g + momentum * speed : speed;"
                " self := stepped(self, lone(self) - one_value(lr) * move);"
                " momentum_buffer_list := momentum ? stepped(momentum_buffer_list, speed) : none;"
                " grads := written_back();"),
    GRAFT_LOWER("_fused_adagrad_ _fused_adagrad_.tensor_lr", RAW, FLOATS,
                "g = descent(weight_decay);"
                " total = lone(state_sums) + g * g;"
                " rate = one_value(lr) / (1 + (step_number() - 1) * lr_decay);"
                " self := stepped(self, lone(self) - rate * g / (sqrt(total) + eps));"
                " state_sums := stepped(state_sums, total);"
                " grads := written_back();"),

    /* 1 - pow(beta, step), which in float32 would cancel. */
    GRAFT_MACRO("bias_correction(beta) _ = require(beta >= 0); -expm1(step_number() * log(beta))"),
    GRAFT_MACRO("adam_step(start, g)"
                " _ = require(len(max_exp_avg_sqs) == amsgrad);"
                " first = lerp(lone(exp_avgs), g, one_value(1 - beta1));"
                " second = beta2 * lone(exp_avg_sqs) + (1 - beta2) * g * g;"
                " peak = amsgrad ? max(lone(max_exp_avg_sqs), second) : second;"
                " spread = sqrt(peak) / sqrt(bias_correction(beta2)) + eps;"
                " rate = one_value(lr) / bias_correction(beta1);"
                " self := stepped(self, start - rate * first / spread);"
                " max_exp_avg_sqs := amsgrad ? stepped(max_exp_avg_sqs, peak) : none;"
                " exp_avg_sqs := stepped(exp_avg_sqs, second);"
                " exp_avgs := stepped(exp_avgs, first);"
                " grads := written_back();"),
    GRAFT_LOWER("_fused_adam_ _fused_adam_.tensor_lr", RAW, FLOATS,
                "adam_step(lone(self), descent(weight_decay))"),
    GRAFT_LOWER("_fused_adamw_ _fused_adamw_.tensor_lr", RAW, FLOATS,
                "adam_step(lone(self) * (1 - one_value(lr) * weight_decay), descent(0))"),
    {0},
};
