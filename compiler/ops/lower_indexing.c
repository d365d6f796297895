/* Lowerings of ops that read and write by indices and masks. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_indexing_lowerings[] = {
    GRAFT_LOWER_SHAPED("index_select", RAW, ANYTHING,
                       "_ = require(rank(index) == 1 & is_index(index));"
                       " _ = require(numel(self) > 0 | numel(index) == 0);"
                       " _ = require(!is_scalar(self) | numel(index) == 1);"
                       " sizes = with_item(shape(self), axis(self, dim), numel(index));"
                       " is_scalar(self) ? self : blank(self, sizes)",
                       "i = below(along(out, dim, index), size(self, dim));"
                       " gather(self, with_index(out, dim, i))"),
    GRAFT_LOWER("gather", RAW, ANYTHING,
                "_ = sparse_grad;"
                " numel(out) ? take_along(self, dim, below(index, size(self, dim))) : out"),
    GRAFT_LOWER_SHAPED("take", RAW, ANYTHING,
                       "_ = require(dtype_of(index) == int64); blank(self, own_shape(index))",
                       "gather(flattened(self), [wrapped(index, numel(self))])"),
    GRAFT_LOWER("put_", RAW, ANYTHING,
                "_ = require(dtype_of(index) == int64 & dtype_of(source) == dtype_of(self));"
                " _ = require(numel(source) == numel(index));"
                " at = [wrapped(flattened(index), numel(self))];"
                " combiner = accumulate ? 'add' : 'set';"
                " self := scatter(flattened(self), at, flattened(source), combiner);"),

    /* A mask among indices stands for the coordinates at which it holds. */
    GRAFT_MACRO("is_mask(index) given(index) ? dtype_of(index) == bool : 0 != 0"),
    GRAFT_MACRO("masks_in(list) fold(list, [], 'is_mask(it) ? so_far + [it] : so_far')"),
    GRAFT_MACRO("has_lone_mask(list)"
                " len(masks_in(list)) == 1 & fold(list, 0, 'so_far + given(it)') == 1"),
    GRAFT_MACRO("mask_counts(list) masks = masks_in(list);"
                " _ = require(masks);"
                " each(masks, 'true_count(it)')"),
    GRAFT_MACRO("covering(mask, d)"
                " _ = require(rank(mask) > 0);"
                " _ = require(shape(mask) == part(shape(self), d, d + rank(mask)));"
                " mask"),
    GRAFT_MACRO("first_unmasked(list, d, totals)"
                " mask = covering(list[0], d);"
                " later = unmasked(but_first(list), d + rank(mask), but_first(totals));"
                " coordinates_at(mask, true_positions(mask, blank(int64, [totals[0]]))) + later"),
    GRAFT_MACRO("unmasked(list, d, totals)"
                " !masks_in(list) ? list"
                " : is_mask(list[0]) ? first_unmasked(list, d, totals)"
                " : [list[0]] + unmasked(but_first(list), d + 1, totals)"),
    GRAFT_MACRO("indexed(totals) gather(self, indexing(self, unmasked(indices, 0, totals)))"),
    /* The result's size tells how often a lone mask holds. */
    GRAFT_MACRO("lone_mask_count() numel(out) / (numel(self) / numel(masks_in(indices)[0]))"),
    GRAFT_LOWER("index.Tensor", RAW, ANYTHING,
                "numel(out) ? indexed(has_lone_mask(indices) ? [lone_mask_count()] : []) : out"),
    GRAFT_LOWER_COUNTED("index.Tensor", RAW, ANYTHING, "mask_counts(indices)", "indexed(counts)",
                        "_ = [self, indices]; indexed(counts)"),

    GRAFT_MACRO("values_to_put()"
                " _ = require(holds(self, values));"
                " _ = require(rank(values) == 0 | dtype_of(values) == dtype_of(self));"
                " reshape(cast(values, self), own_shape(values))"),
    GRAFT_MACRO("put_at(totals)"
                " at = indexing(self, unmasked(indices, 0, totals));"
                " updates = expand(values_to_put(), shape(at[0]));"
                " scatter(self, at, updates, accumulate ? 'add' : 'set')"),
    GRAFT_MACRO("put_where(mask)"
                " d = fold(range(0, len(indices)), 0, 'given(indices[it]) ? it : so_far');"
                " holds_here = along(self, range(d, d + rank(mask)), covering(mask, d));"
                " where(holds_here, values_to_put(), self)"),
    /* One value at all the places of one mask needs no count. */
    GRAFT_LOWER("_index_put_impl_", RAW, ANYTHING,
                "_ = require(!is_scalar(self) & len(indices) <= rank(self));"
                " fills = has_lone_mask(indices) & is_scalar(values) & !accumulate;"
                " self := fills ? put_where(masks_in(indices)[0]) : put_at([]);"),
    GRAFT_LOWER_COUNTED("_index_put_impl_", RAW, ANYTHING, "mask_counts(indices)", "none",
                        "_ = require(!is_scalar(self));"
                        " self := put_at(counts);"),
    GRAFT_LOWER("masked_scatter_", RAW, ANYTHING,
                "_ = require(dtype_of(mask) == bool & dtype_of(source) == dtype_of(self));"
                " _ = require(!is_scalar(self) | is_scalar(mask));"
                " holds_here = flattened(expand(mask, shape(self)));"
                " taken = running_count(holds_here);"
                " at = check(taken - 1, taken <= numel(source), 'the source is too short');"
                " new = reshape(gather(flattened(source), [at]), shape(self));"
                " self := where(mask, new, self);"),

    GRAFT_MACRO("slices_at(index)"
                " with_index(source, dim, below(on_axis(source, dim, index), size(self, dim)))"),
    GRAFT_LOWER("index_add", WIDE, NUMBERS,
                "scatter(self, slices_at(index), source * fitting(self, alpha), 'add')"),
    GRAFT_LOWER("index_copy", RAW, ANYTHING, "scatter(self, slices_at(index), source, 'set')"),
    /* By way of the row above, updating a cache would copy all of it twice. */
    GRAFT_LOWER(
        "index_copy_", RAW, ANYTHING,
        "_ = require(!is_scalar(self) & !is_scalar(source) & same_dtype(self, source));"
        " _ = require(rank(index) == 1 & dtype_of(index) == int64);"
        " _ = require(shape(source) == with_item(shape(self), axis(self, dim), numel(index)));"
        " self := scatter(self, slices_at(index), source, 'set');"),
    GRAFT_MACRO("slices_filled()"
                " _ = require(rank(index) == 1 & dtype_of(index) == int64);"
                " at = with_index(self, dim, wrapped(on_axis(self, dim, index), size(self, dim)));"
                " scatter(self, at, filler(self, value), 'set')"),
    GRAFT_LOWER("index_fill_.int_Scalar", RAW, ANYTHING, "self := slices_filled();"),
    GRAFT_LOWER("index_fill_.int_Tensor", RAW, ANYTHING,
                "_ = require(is_scalar(value));"
                " _ = require(rank(value) == 0 | dtype_of(value) == dtype_of(self));"
                " self := slices_filled();"),

    GRAFT_MACRO("scattered(combiner)"
                " !numel(index) ? self"
                " : scatter_along(self, dim, index, corner(src, index), combiner)"),
    GRAFT_MACRO("legacy_combiner() reduce == 'add' ? 'add' : 'mul'"),
    GRAFT_LOWER("scatter.src", RAW, ANYTHING, "scattered('set')"),
    GRAFT_LOWER("scatter_add", RAW, VALUES, "scattered('add')"),
    GRAFT_LOWER("scatter.reduce", RAW, VALUES, "scattered(legacy_combiner())"),
    GRAFT_MACRO("scattered_value(combiner) x = fitting(self, value);"
                " numel(index) ? scatter_along(self, dim, index, x, combiner) : self"),
    GRAFT_LOWER("scatter.value", RAW, ANYTHING, "scattered_value('set')"),
    GRAFT_LOWER("scatter.value_reduce", RAW, VALUES, "scattered_value(legacy_combiner())"),

    /* Where `self` is left out, an extreme starts from any one of the updates. */
    GRAFT_MACRO("joined_at(at, updates, start, combiner)"
                " base = include_self ? self : scatter(self, at, start, 'set');"
                " scatter(base, at, updates, combiner)"),
    GRAFT_MACRO("mean_at(at, updates)"
                " _ = require(reduce == 'mean' & dtype_of(self) != bool);"
                " terms = scatter(blank(int32, shape(self)), at, 1, 'add') + include_self;"
                " total = joined_at(at, updates, 0, 'add');"
                " n = cast(max(terms, 1), total);"
                " is_floating(total) ? total / n : floor_of_quotient(total, n)"),
    GRAFT_MACRO("reduced_at(at, updates)"
                " _ = require(dtype_of(updates) == dtype_of(self));"
                " reduce == 'sum' ? joined_at(at, updates, 0, 'add')"
                " : reduce == 'prod' ? joined_at(at, updates, 1, 'mul')"
                " : reduce == 'amax' ? joined_at(at, updates, updates, 'max')"
                " : reduce == 'amin' ? joined_at(at, updates, updates, 'min')"
                " : mean_at(at, updates)"),
    GRAFT_MACRO("elements_at(index) replacing(index, dim, below(index, size(self, dim)))"),
    GRAFT_LOWER("scatter_reduce.two", WIDE, VALUES,
                "_ = [reduce, include_self, dim];"
                " numel(index) ? reduced_at(elements_at(index), corner(src, index)) : self"),
    GRAFT_LOWER("index_reduce", WIDE, NUMBERS, "reduced_at(slices_at(index), source)"),
    {0},
};
