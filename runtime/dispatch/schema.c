#include "runtime/dispatch/schema.h"

#include <ctype.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TYPE = 255, MAX_FIXED_LIST = 64 };

typedef struct parser {
  const char *text, *at;
  graft_arena *arena;
} parser;

static graft_status expected(const parser *p, const char *what) {
  return graft_status_make(GRAFT_CODE_INVALID, "expected %s at column %td of \"%s\"", what,
                           p->at - p->text + 1, p->text);
}

static void skip_spaces(parser *p) {
  while (isspace((unsigned char)*p->at)) p->at++;
}

static bool accept(parser *p, const char *token) {
  skip_spaces(p);
  if (strncmp(p->at, token, strlen(token)) != 0) return false;
  p->at += strlen(token);
  return true;
}

static size_t word_length(const char *at, const char *also) {
  size_t length = 0;
  while (isalnum((unsigned char)at[length]) || (at[length] && strchr(also, at[length]))) length++;
  return length;
}

static bool is_word(const char *at, size_t length, const char *word) {
  return strlen(word) == length && !strncmp(at, word, length);
}

/* The next comma or closing bracket that is not inside brackets or quotes, else the text's end. */
static const char *end_of_item(const char *at) {
  size_t depth = 0;
  char quote = 0;
  for (; *at; at++) {
    if (quote) {
      if (*at == '\\' && at[1])
        at++;
      else if (*at == quote)
        quote = 0;
    } else if (*at == '"' || *at == '\'') {
      quote = *at;
    } else if (*at == '(' || *at == '[') {
      depth++;
    } else if (*at == ')' || *at == ']') {
      if (!depth--) break;
    } else if (*at == ',' && !depth) {
      break;
    }
  }
  return at;
}

/* An upper bound for a list that starts at `at`. */
static size_t count_items(const char *at) {
  size_t count = 1;
  for (at = end_of_item(at); *at == ','; at = end_of_item(at + 1)) count++;
  return count;
}

/* ------------------------------------------------------------------------ Defaults */

static bool starts_with(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

/* strtod would follow the program's locale, in which 1.5 may not be a number. */
static graft_status read_real(const char *text, char **out_end, double *out_real) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) return graft_status_no_memory();
  *out_real = strtod_l(text, out_end, plain);
  freelocale(plain);
  return NULL;
}

/* Declines what it cannot be sure of, such as a named constant or the number of a dtype. */
static graft_status read_literal(parser *p, const char *start, const char *end, const char *type,
                                 graft_value *out_value) {
  while (start < end && isspace((unsigned char)*start)) start++;
  while (start < end && isspace((unsigned char)end[-1])) end--;
  size_t length = (size_t)(end - start);
  *out_value = (graft_value){.kind = GRAFT_KIND_NONE};
  if (is_word(start, length, "None")) return NULL;
  if (is_word(start, length, "True") || is_word(start, length, "False")) {
    *out_value = (graft_value){.kind = GRAFT_KIND_BOOL, .boolean = *start == 'T'};
    return NULL;
  }
  if (length >= 2 && (*start == '"' || *start == '\'') && !memchr(start, '\\', length)) {
    *out_value = (graft_value){.kind = GRAFT_KIND_STRING, .count = length - 2};
    out_value->string = graft_arena_string(p->arena, start + 1, length - 2);
    return out_value->string ? NULL : graft_status_no_memory();
  }
  bool is_scalar = starts_with(type, "Scalar") && !starts_with(type, "ScalarType");
  char *stop = NULL;
  if (is_scalar || starts_with(type, "int")) {
    *out_value = (graft_value){.kind = GRAFT_KIND_INT, .integer = strtoll(start, &stop, 10)};
    if (length && stop == end) return NULL;
  }
  if (!is_scalar && !starts_with(type, "float")) return GRAFT_DECLINED;
  out_value->kind = GRAFT_KIND_FLOAT;
  GRAFT_TRY(read_real(start, &stop, &out_value->real));
  return length && stop == end ? NULL : GRAFT_DECLINED;
}

static graft_status read_list(parser *p, const char *type, graft_value *out_value) {
  graft_value *items = GRAFT_ARENA_NEW(p->arena, graft_value, count_items(p->at));
  if (!items) return graft_status_no_memory();
  *out_value = (graft_value){.kind = GRAFT_KIND_LIST, .items = items};
  if (accept(p, "]")) return NULL;
  do {
    const char *end = end_of_item(p->at);
    GRAFT_TRY(read_literal(p, p->at, end, type, &items[out_value->count++]));
    p->at = end;
  } while (accept(p, ","));
  return NULL;
}

/* In `int[2] stride=1`, the one number stands for each item. */
static graft_status repeat(parser *p, size_t count, graft_value *value) {
  graft_value *items = GRAFT_ARENA_NEW(p->arena, graft_value, count);
  if (!items) return graft_status_no_memory();
  for (size_t i = 0; i < count; i++) items[i] = *value;
  *value = (graft_value){.kind = GRAFT_KIND_LIST, .count = count, .items = items};
  return NULL;
}

static graft_status parse_default(parser *p, size_t list_length, graft_parameter *parameter) {
  skip_spaces(p);
  const char *end = end_of_item(p->at);
  if (end == p->at) return expected(p, "a default value");
  graft_value *value = GRAFT_ARENA_NEW(p->arena, graft_value, 1);
  if (!value) return graft_status_no_memory();
  graft_status status = accept(p, "[") ? read_list(p, parameter->type, value)
                                       : read_literal(p, p->at, end, parameter->type, value);
  if (!status && list_length && value->kind != GRAFT_KIND_LIST && value->kind != GRAFT_KIND_NONE)
    status = repeat(p, list_length, value);
  p->at = end;
  if (!status) parameter->default_value = value;
  return status == GRAFT_DECLINED ? NULL : status;
}

/* ------------------------------------------------------------------------ Parameters */

/* Passes a group whose opening parenthesis has been read. */
static graft_status skip_group(parser *p) {
  do p->at = end_of_item(p->at);
  while (accept(p, ","));
  return accept(p, ")") ? NULL : expected(p, "')'");
}

static graft_status parse_type(parser *p, graft_parameter *parameter, size_t *out_list_length) {
  static const char *const synonyms[][2] = {
      {"SymInt", "int"}, {"DeviceIndex", "int"}, {"SymFloat", "float"}, {"SymBool", "bool"}};
  skip_spaces(p);
  const char *base = p->at;
  size_t length = word_length(base, "_.");
  p->at += length;
  if (*base == '(') {
    base = "Tuple";
    length = strlen(base);
  }
  if (!length || length > MAX_TYPE) return expected(p, "a type");
  parameter->holds_tensors = is_word(base, length, "Tensor");
  for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++)
    if (is_word(base, length, synonyms[i][0])) {
      base = synonyms[i][1];
      length = strlen(base);
    }

  char type[MAX_TYPE + 2];
  memcpy(type, base, length);
  while (length < MAX_TYPE) {
    const char *start = p->at;
    if (*start == '(') {
      p->at++;
      GRAFT_TRY(skip_group(p));
      parameter->is_aliased |=
          parameter->holds_tensors; /* Else a tuple, or as in Dict(str, int). */
      parameter->is_mutable |= memchr(start, '!', (size_t)(p->at - start)) != NULL;
    } else if (*start == '!') {
      parameter->is_aliased = parameter->is_mutable = true;
      p->at++;
    } else if (*start == '?') {
      type[length++] = *p->at++;
    } else if (*start == '[') {
      size_t digits = strspn(++p->at, "0123456789");
      *out_list_length = digits ? strtoul(p->at, NULL, 10) : 0;
      p->at += digits;
      if (*out_list_length > MAX_FIXED_LIST || !accept(p, "]"))
        return expected(p, "a short list's length and ']'");
      type[length++] = '[';
      type[length++] = ']';
    } else {
      parameter->type = graft_arena_string(p->arena, type, length);
      return parameter->type ? NULL : graft_status_no_memory();
    }
  }
  return expected(p, "a shorter type");
}

static graft_status parse_parameter(parser *p, bool needs_name, graft_parameter *parameter) {
  size_t list_length = 0;
  GRAFT_TRY(parse_type(p, parameter, &list_length));
  skip_spaces(p);
  size_t length = word_length(p->at, "_");
  if (needs_name && !length) return expected(p, "an argument's name");
  parameter->name = graft_arena_string(p->arena, p->at, length);
  if (!parameter->name) return graft_status_no_memory();
  p->at += length;
  return needs_name && accept(p, "=") ? parse_default(p, list_length, parameter) : NULL;
}

/* Reads up to and including the closing parenthesis. */
static graft_status parse_parameters(parser *p, bool are_args, graft_parameter **out_parameters,
                                     size_t *out_count) {
  *out_parameters = GRAFT_ARENA_NEW(p->arena, graft_parameter, count_items(p->at));
  if (!*out_parameters) return graft_status_no_memory();
  if (accept(p, ")")) return NULL;
  bool is_keyword_only = false;
  do {
    const char *end = end_of_item(p->at);
    if (are_args && accept(p, "*")) {
      is_keyword_only = true;
    } else {
      graft_parameter *parameter = &(*out_parameters)[(*out_count)++];
      *parameter = (graft_parameter){.is_keyword_only = is_keyword_only};
      GRAFT_TRY(parse_parameter(p, are_args, parameter));
    }
    skip_spaces(p);
    if (p->at != end) return expected(p, "',' or ')'");
  } while (accept(p, ","));
  return accept(p, ")") ? NULL : expected(p, "',' or ')'");
}

graft_status graft_schema_parse(const char *text, graft_arena *arena, graft_schema *out_schema) {
  *out_schema = (graft_schema){0};
  parser p = {text, text, arena};
  skip_spaces(&p);
  const char *name = p.at;
  p.at += word_length(p.at, "_");
  if (p.at == name || !starts_with(p.at, "::") || !word_length(p.at + 2, "_"))
    return expected(&p, "a name with its namespace, such as aten::add");
  p.at += 2 + word_length(p.at + 2, "_");
  out_schema->name_length = (size_t)(p.at - name);
  if (*p.at == '.') p.at += 1 + word_length(p.at + 1, "_");
  out_schema->full_name = graft_arena_string(arena, name, (size_t)(p.at - name));
  if (!out_schema->full_name) return graft_status_no_memory();

  if (!accept(&p, "(")) return expected(&p, "'(' and the op's arguments");
  GRAFT_TRY(parse_parameters(&p, true, &out_schema->args, &out_schema->arg_count));
  if (!accept(&p, "->")) return expected(&p, "'->' and the op's results");
  if (accept(&p, "(")) {
    GRAFT_TRY(parse_parameters(&p, false, &out_schema->results, &out_schema->result_count));
  } else {
    out_schema->results = GRAFT_ARENA_NEW(arena, graft_parameter, 1);
    if (!out_schema->results) return graft_status_no_memory();
    *out_schema->results = (graft_parameter){0};
    out_schema->result_count = 1;
    GRAFT_TRY(parse_parameter(&p, false, out_schema->results));
  }
  skip_spaces(&p);
  return *p.at ? expected(&p, "the end") : NULL;
}

/* ------------------------------------------------------------------------ Forms */

static size_t count_outs(const graft_schema *schema) {
  size_t count = 0;
  for (size_t i = 0; i < schema->arg_count; i++) count += graft_parameter_is_out(&schema->args[i]);
  return count;
}

bool graft_schema_is_out_form(const graft_schema *schema) {
  return schema->result_count && count_outs(schema) == schema->result_count;
}

bool graft_schema_is_view(const graft_schema *schema) {
  for (size_t i = 0; i < schema->result_count; i++)
    if (schema->results[i].is_aliased && !schema->results[i].is_mutable) return true;
  return false;
}

int32_t graft_schema_find_arg(const graft_schema *schema, const char *name) {
  for (size_t i = 0; i < schema->arg_count; i++)
    if (!strcmp(schema->args[i].name, name)) return (int32_t)i;
  return -1;
}

bool graft_schema_is_named_after(const graft_schema *schema, const graft_schema *other) {
  size_t length = other->name_length;
  return !strncmp(schema->full_name, other->full_name, length) &&
         (schema->name_length == length ||
          (schema->name_length == length + 1 && schema->full_name[length] == '_'));
}

bool graft_schema_is_form_of(const graft_schema *form, const graft_schema *functional) {
  if (!graft_schema_is_named_after(form, functional) ||
      form->result_count != functional->result_count)
    return false;
  bool is_in_place = form->name_length != functional->name_length;
  if (is_in_place ? form->result_count != 1 || !form->arg_count : !graft_schema_is_out_form(form))
    return false;
  if (form->arg_count != functional->arg_count + (is_in_place ? 0 : form->result_count))
    return false;
  for (size_t i = 0; i < form->result_count; i++)
    if (functional->results[i].is_aliased || !form->results[i].is_mutable ||
        strcmp(form->results[i].type, "Tensor") != 0 ||
        strcmp(functional->results[i].type, "Tensor") != 0)
      return false;
  for (size_t i = 0; i < functional->arg_count; i++) {
    const graft_parameter *a = &form->args[i], *b = &functional->args[i];
    if (strcmp(a->name, b->name) != 0 || strcmp(a->type, b->type) != 0 ||
        a->is_mutable != (b->is_mutable || (is_in_place && i == 0)))
      return false;
  }
  return true;
}
