//! `derive(Choice)`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error};

fn snake_case(name: &str) -> String {
    let letter = |(i, c): (usize, char)| {
        (i > 0 && c.is_uppercase())
            .then_some('_')
            .into_iter()
            .chain(c.to_lowercase())
    };
    name.chars().enumerate().flat_map(letter).collect()
}

pub fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let Data::Enum(data) = &input.data else {
        return Err(Error::new_spanned(input, "Choice needs an enum"));
    };
    let mut verbatim = false;
    crate::options(&input.attrs, |name, meta| {
        verbatim = name == "verbatim";
        if verbatim {
            Ok(())
        } else {
            Err(meta.error("unknown option"))
        }
    })?;
    let ty = &input.ident;
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let names: Vec<_> = variants
        .iter()
        .map(|v| {
            if verbatim {
                v.to_string()
            } else {
                snake_case(&v.to_string())
            }
        })
        .collect();
    let quoted = names
        .iter()
        .map(|name| format!("{name:?}"))
        .collect::<Vec<_>>()
        .join(", ");
    let hint = format!("One of `{}`.", names.join("`, `"));
    Ok(quote! {
        impl #ty {
            /// Its spelling in HCL.
            pub fn as_str(&self) -> &'static str {
                match self { #(Self::#variants => #names,)* }
            }
        }

        impl ::tfplugin::Field for #ty {
            fn ty() -> ::tfplugin::Type {
                ::tfplugin::Type::String
            }
            fn decode(value: &::tfplugin::Value, decoder: &mut ::tfplugin::Decoder) -> Option<Self> {
                match <String as ::tfplugin::Field>::decode(value, decoder)?.as_str() {
                    #(#names => Some(Self::#variants),)*
                    other => decoder.reject(format!("Expected one of {}, not {other:?}.", #quoted)),
                }
            }
            fn encode(&self) -> ::tfplugin::Value {
                self.as_str().into()
            }
            fn hint() -> Option<String> {
                Some(#hint.to_owned())
            }
        }
    })
}
