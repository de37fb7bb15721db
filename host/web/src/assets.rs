//! The dashboard's files. They hold no data, and so need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use include_dir::{Dir, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/dashboard");

pub fn add_to<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    FILES.files().fold(router, |router, file| {
        let name = file.path().to_string_lossy();
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (&*name, "text/css; charset=utf-8"),
            Some("js") => (&*name, "text/javascript; charset=utf-8"),
            Some("svg") => (&*name, "image/svg+xml"),
            _ => return router,
        };
        router.route(
            &format!("/{path}"),
            get(async move || ([(header::CONTENT_TYPE, media_type)], file.contents())),
        )
    })
}
