//! GitHub's published OpenAPI description, which gives the mock its routes and its objects.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

type Unparsed = HashMap<String, Box<RawValue>>;

#[derive(Deserialize)]
pub struct Description {
    paths: Unparsed,
    components: HashMap<String, Unparsed>,
}

impl Description {
    pub fn read(file: &Path) -> Self {
        let text = std::fs::read_to_string(file)
            .expect("GitHub's API description, which `tests/run` fetches");
        serde_json::from_str(&text).expect("an OpenAPI description")
    }

    fn resolved(&self, value: &Value) -> Value {
        let Some(name) = value["$ref"].as_str().and_then(|it| it.strip_prefix("#/components/"))
        else {
            return value.clone();
        };
        let (section, name) = name.split_once('/').expect("a component");
        self.resolved(&serde_json::from_str(self.components[section][name].get()).expect("JSON"))
    }

    /// Panics unless the description has this operation, these parameters and these keys in a body.
    pub fn check(&self, method: &str, route: &str, query: &HashMap<String, String>, body: &Value) {
        let operations: Value = serde_json::from_str(self.paths[route].get()).expect("JSON");
        let operation = &operations[method.to_lowercase()];
        let parameters =
            operation["parameters"].as_array().unwrap_or_else(|| panic!("no {method} {route}"));
        for (name, value) in query {
            let parameter =
                parameters.iter().map(|it| self.resolved(it)).find(|it| it["name"] == **name);
            let words =
                &parameter.unwrap_or_else(|| panic!("{route} takes no {name}"))["schema"]["enum"];
            assert!(words.as_array().is_none_or(|it| it.contains(&json!(value))), "{name}={value}");
        }
        self.check_keys(&operation["requestBody"]["content"]["application/json"]["schema"], body);
    }

    fn check_keys(&self, schema: &Value, object: &Value) {
        let schema = self.resolved(schema);
        for (key, value) in object.as_object().into_iter().flatten() {
            assert!(schema["properties"][key].is_object(), "the description has no {key}");
            self.check_keys(&schema["properties"][key], value);
        }
    }

    /// An object with all that the schema requires, and null wherever it allows that.
    pub fn blank(&self, name: &str) -> Value {
        self.blank_of(&json!({"$ref": format!("#/components/schemas/{name}")}))
    }

    fn blank_of(&self, schema: &Value) -> Value {
        let schema = self.resolved(schema);
        let required =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        match schema["type"].as_str() {
            _ if schema["nullable"] == true => Value::Null,
            Some("object") => Map::from_iter(
                required.map(|key| (key.to_owned(), self.blank_of(&schema["properties"][key]))),
            )
            .into(),
            Some("array") => json!([]),
            Some("integer") => json!(1),
            Some("boolean") => json!(false),
            _ => schema.get("example").cloned().unwrap_or(json!("")),
        }
    }

    /// Panics unless the schema has all these keys.
    pub fn check_object(&self, name: &str, fields: &Value) {
        self.check_keys(&json!({"$ref": format!("#/components/schemas/{name}")}), fields);
    }
}

pub fn merged(mut base: Value, fields: &Value) -> Value {
    for (key, value) in fields.as_object().expect("an object") {
        base[key] = match base[key].take() {
            inner @ Value::Object(_) if value.is_object() => merged(inner, value),
            _ => value.clone(),
        };
    }
    base
}
