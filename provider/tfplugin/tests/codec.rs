//! Properties of the two encodings.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};
use tfplugin::codec::{Error, json, msgpack};
use tfplugin::{Number, Type, Value};

fn types() -> impl Strategy<Value = Type> {
    prop_oneof![
        Just(Type::String),
        Just(Type::Number),
        Just(Type::Bool),
        Just(Type::Dynamic)
    ]
    .prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(|ty| Type::List(Box::new(ty))),
            inner.clone().prop_map(|ty| Type::Set(Box::new(ty))),
            inner.clone().prop_map(|ty| Type::Map(Box::new(ty))),
            vec(inner.clone(), 0..3).prop_map(Type::Tuple),
            btree_map("[a-z]{1,4}", inner, 0..3).prop_map(Type::Object),
        ]
    })
}

fn values(ty: &Type, unknowns: bool) -> BoxedStrategy<Value> {
    let of = |ty: &Type| values(ty, unknowns);
    let present = match ty.clone() {
        Type::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Type::String => any::<String>().prop_map(Value::String).boxed(),
        Type::Number => prop_oneof![
            any::<i64>().prop_map(Number::Int),
            (-1e9..1e9).prop_map(Number::Float),
            "-?[1-9][0-9]{0,30}\\.[0-9]{0,30}[1-9]".prop_map(Number::Text),
        ]
        .prop_map(Value::Number)
        .boxed(),
        Type::List(element) | Type::Set(element) => {
            vec(of(&element), 0..4).prop_map(Value::List).boxed()
        }
        Type::Map(element) => btree_map(any::<String>(), of(&element), 0..4)
            .prop_map(Value::Map)
            .boxed(),
        Type::Tuple(elements) => elements
            .iter()
            .map(of)
            .collect::<Vec<_>>()
            .prop_map(Value::List)
            .boxed(),
        Type::Object(fields) => (fields.values().map(of).collect::<Vec<_>>())
            .prop_map(move |members| Value::Map(fields.keys().cloned().zip(members).collect()))
            .boxed(),
        Type::Dynamic => {
            let actual = Type::List(Box::new(Type::Number));
            of(&actual)
                .prop_map(move |inner| Value::Dynamic(actual.clone(), Box::new(inner)))
                .boxed()
        }
    };
    prop_oneof![6 => present, 1 => Just(Value::Null), 1 => Just(if unknowns { Value::Unknown } else { Value::Null })]
        .boxed()
}

fn typed(unknowns: bool) -> impl Strategy<Value = (Type, Value)> {
    types().prop_flat_map(move |ty| (Just(ty.clone()), values(&ty, unknowns)))
}

/// Writes a value as the CLI stores it.
fn stored(value: &Value) -> String {
    match value {
        Value::Null | Value::Unknown => "null".to_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => json!(text).to_string(),
        Value::List(elements) => format!(
            "[{}]",
            elements.iter().map(stored).collect::<Vec<_>>().join(" , ")
        ),
        Value::Map(members) => {
            format!(
                "{{{}}}",
                members
                    .iter()
                    .map(|(k, v)| format!("{}: {}", json!(k), stored(v)))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        Value::Dynamic(ty, inner) => {
            format!(r#"{{"value":{},"type":{}}}"#, stored(inner), ty.to_json())
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn msgpack_returns_every_value_with_its_unknowns((ty, value) in typed(true)) {
        let bytes = msgpack::encode(&value);
        let decoded = msgpack::decode(&bytes, &ty).unwrap();
        prop_assert_eq!(msgpack::encode(&decoded), bytes);
        prop_assert_eq!(decoded, value);
    }

    #[test]
    fn json_returns_every_known_value((ty, value) in typed(false)) {
        prop_assert_eq!(json::decode(stored(&value).as_bytes(), &ty), Ok(value));
    }

    #[test]
    fn type_notation_returns_every_type(ty in types()) {
        prop_assert_eq!(Type::from_json(&ty.to_json()), Some(ty));
    }

    #[test]
    fn truncated_or_overlong_msgpack_is_refused((ty, value) in typed(true), cut: prop::sample::Index) {
        let mut bytes = msgpack::encode(&value);
        prop_assert!(msgpack::decode(&bytes[..cut.index(bytes.len())], &ty).is_err());
        bytes.push(0xc0);
        prop_assert!(msgpack::decode(&bytes, &ty).is_err());
    }

    #[test]
    fn damaged_bytes_are_refused_or_give_a_value_of_the_type(
        (ty, value) in typed(true),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let damaged = |mut bytes: Vec<u8>| {
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes
        };
        let from_msgpack = msgpack::decode(&damaged(msgpack::encode(&value)), &ty);
        let from_json = json::decode(&damaged(stored(&value).into()), &ty);
        for decoded in [from_msgpack, from_json].into_iter().flatten() {
            prop_assert_eq!(msgpack::decode(&msgpack::encode(&decoded), &ty), Ok(decoded));
        }
    }

    #[test]
    fn every_extension_is_unknown(ty in types(), code: u8, payload in vec(any::<u8>(), 0..40)) {
        let bytes = [vec![0xc7, payload.len() as u8, code], payload].concat();
        prop_assert_eq!(msgpack::decode(&bytes, &ty), Ok(Value::Unknown));
    }
}

#[test]
fn numbers_beyond_a_float_keep_their_digits() {
    for text in [
        "0.1",
        "9223372036854775808",
        "1.00000000000000000000000000001",
    ] {
        let number = json::decode(text.as_bytes(), &Type::Number).unwrap();
        assert_eq!(
            msgpack::encode(&number),
            msgpack::encode(&Value::String(text.to_owned()))
        );
    }
    let largest = [[0xcf].as_slice(), &u64::MAX.to_be_bytes()].concat();
    assert_eq!(
        msgpack::decode(&largest, &Type::Number),
        Ok(Value::Number(Number::Text(u64::MAX.to_string())))
    );
}

#[test]
fn huge_lengths_and_deep_nesting_are_refused() {
    let list = Type::List(Box::new(Type::Dynamic));
    for marker in [0xdd, 0xdf, 0xdb, 0xc6] {
        assert_eq!(
            msgpack::decode(&[marker, 0xff, 0xff, 0xff, 0xff], &list),
            Err(Error::Malformed("MessagePack"))
        );
    }
    assert_eq!(
        msgpack::decode(&[0x91; 100_000], &list),
        Err(Error::Malformed("MessagePack"))
    );
    let deep = (0..120).fold(
        Json::Null,
        |inner, _| json!({"type": "dynamic", "value": inner}),
    );
    assert_eq!(
        json::decode(deep.to_string().as_bytes(), &Type::Dynamic),
        Err(Error::Malformed("JSON"))
    );
}

#[test]
fn stored_objects_gain_missing_attributes_and_lose_removed_ones() {
    let ty = Type::Object(
        [
            ("kept".to_owned(), Type::Bool),
            ("added".to_owned(), Type::String),
        ]
        .into(),
    );
    let expected = Value::Map(
        [
            ("kept".to_owned(), true.into()),
            ("added".to_owned(), Value::Null),
        ]
        .into(),
    );
    assert_eq!(
        json::decode(br#"{"kept": true, "removed": [1]}"#, &ty),
        Ok(expected)
    );
}
