//! The arguments of tools: their schemas, and reading them.

use crate::{
    api::lenient,
    error::{ErrorKind, Result},
};
use rmcp::model::{JsonObject, Tool};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;

pub fn tool<Arguments: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
    let mut tool = Tool::new(name, description, JsonObject::new()).with_input_schema::<Arguments>();
    let properties = Arc::make_mut(&mut tool.input_schema).get_mut("properties");
    for (_, property) in properties.and_then(Value::as_object_mut).into_iter().flatten() {
        make_plain(property);
    }
    tool
}

/// Some hosts refuse a list of types, such as `["string", "null"]`, and formats that only Rust has.
fn make_plain(property: &mut Value) {
    let Some(schema) = property.as_object_mut() else { return };
    if let Some(Value::Array(types)) = schema.get("type") {
        let plain = types.iter().find(|name| *name != "null").cloned();
        schema.insert("type".into(), plain.unwrap_or_default());
    }
    schema.retain(|key, value| key != "format" && !value.is_null());
    if let Some(items) = schema.get_mut("items") {
        make_plain(items);
    }
}

pub fn parse<Arguments: DeserializeOwned>(arguments: JsonObject) -> Result<Arguments> {
    let mut arguments = Value::Object(arguments);
    turn_whole_floats_into_integers(&mut arguments);
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| ErrorKind::Invalid.error(format!("invalid arguments: {error}")))
}

fn turn_whole_floats_into_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(turn_whole_floats_into_integers),
        Value::Object(members) => members.values_mut().for_each(turn_whole_floats_into_integers),
        _ => {
            if let Some(whole) = value.as_f64().and_then(lenient::as_whole_number) {
                *value = whole.into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn whole_floats_are_integers_and_nulls_stay_null() {
        let sent = json!({"frames": [30.0], "props": {"title": null, "sizes": [1.5, null]}});
        let parsed: Value = parse(sent.as_object().unwrap().clone()).unwrap();
        assert_eq!(parsed["frames"][0].as_u64(), Some(30));
        assert_eq!(parsed["props"], sent["props"]);
    }
}
