//! The derives of `tfplugin`. Use them through that crate.

mod choice;
mod model;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Makes a struct a block: its schema, codec, validation and reference page. Doc comments are the descriptions.
///
/// A field is required unless it is an `Option` or a collection, or has a default. In `#[tf(…)]` on a field:
///
/// | Option | Meaning |
/// |---|---|
/// | `default = 1` | What null stands for |
/// | `range = 1..=8` | The numbers that it accepts |
/// | `required` | A collection that must be set |
/// | `replace` | Changing it replaces the resource |
/// | `sensitive` | The CLI hides it |
/// | `write_only` | It enters neither plan nor state |
/// | `follows(a, b)` | An output that an update keeps unless these arguments change; `follows()` always keeps it |
/// | `flatten` | A model whose fields count as this one's |
/// | `block` | A nested block: `Vec<M>`, `Option<M>` or `M` |
///
/// On the struct, `#[tf(rule = check(a, b))]` calls `check(&a, &b) -> Result<(), Diagnostic>` as soon as the
/// fields `a` and `b` are known and valid, whatever the others are. A `typo_rule` is one that only catches a
/// name which has no effect, so a value that `ignore_changes` keeps may break it.
#[proc_macro_derive(Model, attributes(tf))]
pub fn model(input: TokenStream) -> TokenStream {
    model::expand(&parse_macro_input!(input as DeriveInput))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Makes an enum of unit variants a string attribute. Variants are spelled in lower snake case, or as
/// written with `#[tf(verbatim)]` on the enum.
#[proc_macro_derive(Choice, attributes(tf))]
pub fn choice(input: TokenStream) -> TokenStream {
    choice::expand(&parse_macro_input!(input as DeriveInput))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Calls `option` for each option in the `#[tf(…)]` attributes.
fn options(
    attributes: &[syn::Attribute],
    mut option: impl FnMut(&str, &syn::meta::ParseNestedMeta<'_>) -> syn::Result<()>,
) -> syn::Result<()> {
    attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("tf"))
        .try_for_each(|attribute| {
            attribute
                .parse_nested_meta(|meta| option(&meta.path.require_ident()?.to_string(), &meta))
        })
}
