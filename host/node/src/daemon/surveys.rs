//! Looking at the machine every few seconds, on a thread that the daemon never waits for but the first time.

use muster_hardware::{Root, Survey, Surveyor};
use muster_model::config::NodeGroup;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

const EVERY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Surveys {
    /// The folder to measure. None for as long as the node is emulated, or does not know.
    tmp_dir: watch::Sender<Option<PathBuf>>,
    pub latest: watch::Receiver<Option<Arc<Survey>>>,
}

impl Surveys {
    /// The future does the looking.
    pub fn new(program: &Path, folder: &Path) -> (Self, impl Future<Output = Option<()>> + use<>) {
        let ((tmp_dir, mut wanted), (publish, latest)) =
            (watch::channel(None::<PathBuf>), watch::channel(None));
        let mut surveyor = Surveyor::new(Root::from_env(), program.into(), Some(folder.join("devices.json")));
        let keep_looking = async move {
            loop {
                let tmp_dir = wanted.wait_for(Option::is_some).await.ok()?.clone()?;
                let look = move || (surveyor.survey(&tmp_dir), surveyor);
                let survey;
                (survey, surveyor) = tokio::task::spawn_blocking(look).await.ok()?;
                publish.send_replace(Some(Arc::new(survey)));
                tokio::time::sleep(EVERY).await;
            }
        };
        (Self { tmp_dir, latest }, keep_looking)
    }

    /// Returns once there is a survey, if a node so declared needs one.
    pub async fn follow(&self, declared: &NodeGroup) {
        self.tmp_dir.send_replace(declared.emulate.is_none().then(|| declared.tmp_dir()));
        if declared.emulate.is_none() {
            let _ = self.latest.clone().wait_for(Option::is_some).await;
        }
    }
}
