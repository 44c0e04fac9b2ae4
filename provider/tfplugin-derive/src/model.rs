//! `derive(Model)`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Data, DeriveInput, Error, Expr, ExprCall, ExprLit, Ident, Lit, Meta, Token};

/// The doc comment as Markdown, each paragraph on one line.
fn description(attributes: &[syn::Attribute]) -> String {
    let lines = attributes
        .iter()
        .filter(|a| a.path().is_ident("doc"))
        .filter_map(|attribute| match &attribute.meta {
            Meta::NameValue(pair) => match &pair.value {
                Expr::Lit(ExprLit {
                    lit: Lit::Str(line),
                    ..
                }) => Some(line.value().trim().to_owned()),
                _ => None,
            },
            _ => None,
        });
    let lines: Vec<_> = lines.collect();
    lines
        .split(String::is_empty)
        .map(|paragraph| paragraph.join(" "))
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// The code for one field.
struct Member {
    ident: Ident,
    /// Adds it to `block`.
    schema: TokenStream,
    /// Reads it from the `value` of its parent.
    decode: TokenStream,
    /// Gives a map of what it adds to its parent's value.
    encode: TokenStream,
}

fn member(field: &syn::Field) -> syn::Result<Member> {
    let ident = field
        .ident
        .clone()
        .ok_or_else(|| Error::new_spanned(field, "Model needs named fields"))?;
    let (name, ty, description) = (
        ident.unraw().to_string(),
        &field.ty,
        description(&field.attrs),
    );
    let mut flatten = false;
    let (mut block, mut edits, mut checks) = (false, Vec::new(), Vec::new());
    crate::options(&field.attrs, |option, meta| {
        match option {
            "block" => block = true,
            "flatten" => flatten = true,
            "required" => {
                edits.push(quote!(attribute.required = true;));
                checks.push(quote!(if value.is_null() {
                    return decoder.unexpected(value, "a value");
                }));
            }
            "sensitive" => edits.push(quote!(attribute.sensitive = true;)),
            "write_only" => edits.push(quote!(attribute.write_only = true;)),
            "replace" => edits.push(quote! {
                attribute = attribute.noting("Changing it replaces the resource.");
                attribute.replace = true;
            }),
            "default" => {
                let default: Expr = meta.value()?.parse()?;
                edits.push(quote!(attribute = attribute.defaulting((#default).into());));
                checks.push(quote! {
                    let default = ::tfplugin::Value::from(#default);
                    let value = if value.is_null() { &default } else { value };
                });
            }
            "range" => {
                let range: Expr = meta.value()?.parse()?;
                edits.push(quote! {
                    attribute = attribute.noting(&format!("From {} to {}.", (#range).start(), (#range).end()));
                });
                checks.push(quote!(decoder.range(value, #range)?;));
            }
            "follows" => {
                let list;
                syn::parenthesized!(list in meta.input);
                let names = Punctuated::<Ident, Token![,]>::parse_terminated(&list)?
                    .into_iter()
                    .map(|a| a.to_string());
                edits.push(quote!(attribute.follows = Some(&[#(#names),*]);));
            }
            _ => return Err(meta.error("unknown option")),
        }
        Ok(())
    })?;
    if (block || flatten) && !edits.is_empty() {
        return Err(Error::new_spanned(field, "a block takes no other option"));
    }
    if flatten {
        let model = quote!(<#ty as ::tfplugin::Model>);
        return Ok(Member {
            schema: quote!(block.flatten(#model::block());),
            decode: quote!(#model::decode(value, decoder)),
            encode: quote!(#model::encode(&self.#ident)),
            ident,
        });
    }
    let codec = if block {
        quote!(<#ty as ::tfplugin::Nested>)
    } else {
        quote!(<#ty as ::tfplugin::Field>)
    };
    let schema = if block {
        quote! {
            let body = <#codec::Body as ::tfplugin::Model>::block();
            let description = if #description.is_empty() { body.description } else { #description.to_owned() };
            block.blocks.push(::tfplugin::schema::NestedBlock {
                name: #name,
                repeated: #codec::REPEATED,
                block: ::tfplugin::schema::Block { description, ..body },
            });
        }
    } else {
        quote! {
            #[allow(unused_mut)]
            let mut attribute = ::tfplugin::schema::Attribute::of::<#ty>(#name, #description);
            #(#edits)*
            block.attributes.push(attribute);
        }
    };
    let decode = quote! {
        decoder.within(::tfplugin::Step::Attribute(#name.to_owned()), |decoder| {
            let value = value.get(#name);
            #(#checks)*
            #codec::decode(value, decoder)
        })
    };
    let encode =
        quote!(::tfplugin::Value::Map([(#name.to_owned(), #codec::encode(&self.#ident))].into()));
    Ok(Member {
        ident,
        schema,
        decode,
        encode,
    })
}

/// The variable that holds a decoded field, named so that it cannot hide one of ours.
fn local(field: &Ident) -> Ident {
    format_ident!("field_{}", field.unraw(), span = field.span())
}

fn rule(method: TokenStream, call: &ExprCall) -> syn::Result<TokenStream> {
    let field = |argument: &Expr| match argument {
        Expr::Path(path) => path.path.require_ident().map(local),
        other => Err(Error::new_spanned(other, "a rule takes field names")),
    };
    let (check, fields) = (
        &call.func,
        call.args
            .iter()
            .map(field)
            .collect::<syn::Result<Vec<_>>>()?,
    );
    Ok(quote! {
        if let (#(Some(#fields),)*) = (#(&#fields,)*) {
            decoder.#method(|| #check(#(#fields),*));
        }
    })
}

pub fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(input, "Model needs a struct"));
    };
    let mut rules = Vec::new();
    crate::options(&input.attrs, |option, meta| match option {
        "rule" => rule(quote!(rule), &meta.value()?.parse()?).map(|rule| rules.push(rule)),
        "typo_rule" => {
            rule(quote!(typo_rule), &meta.value()?.parse()?).map(|rule| rules.push(rule))
        }
        _ => Err(meta.error("unknown option")),
    })?;
    let members = data
        .fields
        .iter()
        .map(member)
        .collect::<syn::Result<Vec<_>>>()?;
    let schemas = members.iter().map(|member| &member.schema);
    let reads = members.iter().map(|Member { ident, decode, .. }| {
        let local = local(ident);
        quote!(let #local = #decode;)
    });
    let (fields, locals): (Vec<_>, Vec<_>) = members
        .iter()
        .map(|member| (&member.ident, local(&member.ident)))
        .unzip();
    let writes = members.iter().map(|member| &member.encode);
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    let (ty, description) = (&input.ident, description(&input.attrs));
    Ok(quote! {
        impl #parameters ::tfplugin::Model for #ty #arguments #bounds {
            fn block() -> ::tfplugin::schema::Block {
                let mut block = ::tfplugin::schema::Block { description: #description.to_owned(), ..Default::default() };
                #({ #schemas })*
                block
            }
            fn decode(value: &::tfplugin::Value, decoder: &mut ::tfplugin::Decoder) -> Option<Self> {
                #(#reads)*
                #(#rules)*
                Some(Self { #(#fields: #locals?,)* })
            }
            fn encode(&self) -> ::tfplugin::Value {
                ::tfplugin::Value::merged([#(#writes),*])
            }
        }

        impl #parameters ::tfplugin::Field for #ty #arguments #bounds {
            fn ty() -> ::tfplugin::Type {
                <Self as ::tfplugin::Model>::block().ty()
            }
            fn decode(value: &::tfplugin::Value, decoder: &mut ::tfplugin::Decoder) -> Option<Self> {
                if value.is_null() {
                    return decoder.unexpected(value, "an object");
                }
                <Self as ::tfplugin::Model>::decode(value, decoder)
            }
            fn encode(&self) -> ::tfplugin::Value {
                <Self as ::tfplugin::Model>::encode(self)
            }
            fn members() -> Option<::tfplugin::schema::Block> {
                Some(<Self as ::tfplugin::Model>::block())
            }
        }
    })
}
