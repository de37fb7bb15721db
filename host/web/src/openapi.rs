//! Routes that describe themselves: the OpenAPI document is made from the types of the handlers that serve.

use crate::Controller;
use crate::problem::{Outcome, Problem};
use crate::session::Session;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const BODY_PATIENCE: Duration = Duration::from_secs(60);

pub struct Api {
    router: Router<Arc<Controller>>,
    schemas: SchemaGenerator,
    paths: Value,
}

/// What a handler takes or gives, which adds itself to the operation.
pub trait Described {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator);
}

impl Api {
    pub fn new() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), schemas: settings.into_generator(), paths: json!({}) }
    }

    /// Every handler takes a [`Session`], so none is reached without a token.
    pub fn route<I, O, F>(
        mut self,
        method: Method,
        path: &str,
        id: &str,
        summary: &str,
        handler: fn(Session, I) -> F,
    ) -> Self
    where
        I: Described + FromRequest<Arc<Controller>> + Send + 'static,
        O: Described + IntoResponse + 'static,
        F: Future<Output = Outcome<O>> + Send + 'static,
    {
        let problem = json!({ "application/json": { "schema": self.schemas.subschema_for::<Problem>() } });
        let responses = json!({ "default": { "description": "What went wrong", "content": problem } });
        let mut operation = json!({ "operationId": id, "summary": summary, "responses": responses });
        I::describe(&mut operation, &mut self.schemas);
        O::describe(&mut operation, &mut self.schemas);
        self.paths[path][method.as_str().to_lowercase()] = operation;
        let filter = MethodFilter::try_from(method).expect("the routes use standard methods");
        Self { router: self.router.route(path, on(filter, handler)), ..self }
    }

    pub fn finish(mut self) -> (Router<Arc<Controller>>, Value) {
        let scheme = json!({ "type": "http", "scheme": "bearer", "description": "From `muster token`" });
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "Muster", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": { "schemas": self.schemas.take_definitions(true), "securitySchemes": { "token": scheme } },
        });
        (self.router, document)
    }
}

pub fn describe_reply(operation: &mut Value, media_type: &str, description: &str, schema: Value) {
    operation["responses"]["200"] =
        json!({ "description": description, "content": { media_type: { "schema": schema } } });
}

/// A reply in JSON, to which the number of the schema is added as `--json` has it.
pub struct Document<T>(pub T);

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Numbered<T> {
    /// Within one number keys may be added, and are never renamed, removed or given another meaning.
    schema: u32,
    #[serde(flatten)]
    rest: T,
}

impl<T: Serialize> IntoResponse for Document<T> {
    fn into_response(self) -> Response {
        Json(Numbered { schema: muster_slurm::api::SCHEMA, rest: self.0 }).into_response()
    }
}

impl<T: JsonSchema> Described for Document<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        describe_reply(operation, "application/json", "Done", schemas.subschema_for::<Numbered<T>>().into());
    }
}

/// A request's body.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    /// Whatever its `Content-Type`, which `curl -d` gets wrong. No cookie lets another site's form in.
    async fn from_request(request: Request, state: &S) -> Outcome<Self> {
        let bytes = tokio::time::timeout(BODY_PATIENCE, bytes::Bytes::from_request(request, state)).await;
        let bytes =
            bytes.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to come"))?;
        let bytes = bytes.map_err(|refused| Problem::new(refused.status(), refused.body_text()))?;
        let read = Json::from_bytes(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        read.map(|Json(body)| Self(body)).map_err(|refused| Problem::bad(refused.body_text()))
    }
}

impl<T: JsonSchema> Described for Body<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let content = json!({ "application/json": { "schema": schemas.subschema_for::<T>() } });
        operation["requestBody"] = json!({ "required": true, "content": content });
    }
}

/// What follows the `?`.
pub struct Query<T>(pub T);

#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Outcome<Self> {
        let read = axum::extract::Query::try_from_uri(request.uri());
        read.map(|query| Self(query.0)).map_err(|refused| Problem::bad(refused.body_text()))
    }
}

impl<T: JsonSchema> Described for Query<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let schema = T::json_schema(schemas);
        let parameter = |(name, schema): (&String, &Value)| json!({ "name": name, "in": "query", "description": schema["description"], "schema": schema });
        let fields = schema.get("properties").and_then(Value::as_object);
        operation["parameters"] = fields.into_iter().flatten().map(parameter).collect();
    }
}

/// The `{id}` of a path.
pub struct JobName(pub muster_model::JobRef);

impl<S: Sync + Send> FromRequest<S> for JobName {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Outcome<Self> {
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::bad("this path takes no query"));
        }
        let id = Path::<String>::from_request_parts(&mut request.into_parts().0, state).await;
        let Path(id) = id.map_err(|refused| Problem::bad(refused.body_text()))?;
        muster_slurm::api::job_ref(&id).map(Self).map_err(Problem::bad)
    }
}

impl Described for JobName {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        let description = "Such as `12`, `12_3` or `12+1`. A bare id means the whole of an array";
        operation["parameters"] = json!([{ "name": "id", "in": "path", "required": true, "description": description, "schema": { "type": "string" } }]);
    }
}
