use super::*;
use muster_model::{ArrayPart, JobId, JobRef, TaskSet};
use std::sync::Arc;

fn finished(id: u32, task: Option<u32>, end: u64) -> Arc<Job> {
    let array = task.map(|task| ArrayPart { job: JobId(10), tasks: TaskSet::single(task), throttle: None });
    Arc::new(Job {
        id: JobId(id),
        spec: SpecId(id.into()),
        state: JobState::Completed,
        array,
        end: Some(Timestamp(end)),
        ..Job::default()
    })
}

fn with_history(folder: &Path) -> Store {
    let store = Store::open(folder).unwrap();
    for (uid, job) in [
        (7, finished(1, None, 100)),
        (u32::MAX, finished(2, None, 300)),
        (7, finished(11, Some(4), 200)),
        (7, finished(10, Some(5), 400)),
    ] {
        let spec = Write::Spec(Box::new(JobSpec { id: job.spec, ..JobSpec::default() }));
        store
            .commit(vec![spec, Write::SpecRetired(job.spec, job.end.unwrap()), Write::History { uid, job }])
            .unwrap();
    }
    store
}

fn ids(
    scan: impl FnOnce(&mut dyn FnMut(Job) -> Result<bool, StoreError>) -> Result<(), StoreError>,
) -> Vec<u32> {
    let mut ids = Vec::new();
    scan(&mut |job| {
        ids.push(job.id.0);
        Ok(true)
    })
    .unwrap();
    ids
}

#[test]
fn large_values_stay_out_of_the_files_that_sled_never_syncs_and_leave_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let blobs: Vec<Bytes> =
        (1..60u32).map(|n| (0..n * 40_000).map(|at| (at % 251) as u8).collect()).collect();
    for blob in &blobs {
        store.commit(vec![Write::Blob(Digest::of(blob), Some(blob.clone()))]).unwrap();
    }
    store.sync().unwrap();
    assert!(blobs.iter().all(|blob| store.blob(Digest::of(blob)).unwrap() == blob));
    assert_eq!(std::fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
    store.commit(blobs.iter().map(|blob| Write::Blob(Digest::of(blob), None)).collect()).unwrap();
    store.sync().unwrap();
    assert_eq!(store.0.keys(Kind::Piece).count(), 0);
}

#[test]
fn history_is_found_by_owner_time_array_task_and_own_id() {
    let folder = tempfile::tempdir().unwrap();
    let store = with_history(folder.path());
    assert_eq!(ids(|visit| store.scan_history(&[], Timestamp(200), None, |_| true, visit)), [11, 10, 2]);
    assert_eq!(ids(|visit| store.scan_history(&[7], Timestamp(0), None, |_| true, visit)), [1, 11, 10]);
    assert_eq!(ids(|visit| store.scan_history_of(&JobId(10).into(), |_| true, visit)), [11, 10]);
    assert_eq!(ids(|visit| store.scan_history_of(&JobId(11).into(), |_| true, visit)), [11]);
    let task = JobRef { tasks: Some(TaskSet::single(5)), ..JobId(10).into() };
    assert_eq!(ids(|visit| store.scan_history_of(&task, |_| true, visit)), [10]);
}

#[test]
fn a_window_finds_every_job_that_was_alive_in_it_in_an_upgraded_store_too() {
    const HOUR: u64 = 3_600_000;
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let job = |id: u32| {
        let (submit, life) =
            (u64::from(id * 7 % 500) * HOUR, u64::from(id * id % 1009) * HOUR / u64::from(1 + id % 9));
        Job { submit: Timestamp(submit), ..Job::clone(&finished(id, None, submit + life)) }
    };
    store.commit((1..900).map(|id| Write::History { uid: 7, job: job(id).into() }).collect()).unwrap();
    let is_right = |since: u64| {
        let (since, until) = (Timestamp(since * HOUR), Timestamp((since + 5) * HOUR));
        let mut found = ids(|visit| store.scan_history(&[7], since, Some(until), |_| true, visit));
        found.sort_unstable();
        found.into_iter().eq((1..900).filter(|&id| job(id).submit <= until && job(id).end >= Some(since)))
    };
    assert!((0..600).step_by(23).all(is_right));

    let mut first_format = Group::removing(store.0.keys(Kind::LongLived).map(Result::unwrap));
    first_format.put(Key::of(Kind::Format), Some(&1)).unwrap();
    store.commit_group(first_format).unwrap();
    assert!(!is_right(100));
    store.upgrade(|group| store.commit_group(group)).unwrap();
    assert!((0..600).step_by(23).all(is_right));
    store.expire(Timestamp(u64::MAX), |group| store.commit_group(group)).unwrap();
    assert_eq!(store.0.keys(Kind::LongLived).count(), 0);
}

#[test]
fn expiry_takes_old_attempts_with_their_index_and_specs() {
    let folder = tempfile::tempdir().unwrap();
    let store = with_history(folder.path());
    store.expire(Timestamp(250), |group| store.commit_group(group)).unwrap();
    store.expire(Timestamp(250), |group| -> Result<(), StoreError> { panic!("{group:?}") }).unwrap();
    assert_eq!(ids(|visit| store.scan_history(&[], Timestamp(0), None, |_| true, visit)), [10, 2]);
    assert_eq!((store.0.keys(Kind::HistoryById).count(), store.0.keys(Kind::Spec).count()), (2, 2));
}

#[test]
fn a_store_of_a_later_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut group = Group::default();
    group.put(Key::of(Kind::Format), Some(&(FORMAT + 1))).unwrap();
    Tree::open(folder.path()).unwrap().commit(group).unwrap();
    // sled's own threads let go of its lock a moment after it is dropped.
    let error = std::iter::repeat_with(|| Store::open(folder.path()).err())
        .take(100_000)
        .find(|error| !matches!(error, Some(StoreError::Sled(_))));
    assert!(matches!(error, Some(Some(StoreError::NewerFormat(3)))), "{error:?}");
}

#[test]
fn a_copy_taken_after_any_commit_has_that_commit() {
    let (folder, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = Store::open(folder.path()).unwrap();
    for id in 1..=400 {
        let job = Job { id: JobId(id), note: Some("x".repeat(10_000)), ..Job::default() };
        store.commit(vec![Write::Job(job.id, Some(Arc::new(job)))]).unwrap();
        if id % 57 == 0 {
            // What sled still holds in memory is lost, as in a crash.
            let copy = copy.path().join(id.to_string());
            assert!(
                std::process::Command::new("cp")
                    .arg("-r")
                    .args([folder.path(), &copy])
                    .status()
                    .unwrap()
                    .success()
            );
            assert_eq!(Store::open(&copy).unwrap().0.all::<Job>(Kind::Job).unwrap().len(), id as usize);
        }
    }
}

#[test]
fn a_backup_cannot_reach_what_the_store_keeps_for_itself() {
    let folder = tempfile::tempdir().unwrap();
    let (source, store) =
        (Store::open(&folder.path().join("a")).unwrap(), Store::open(&folder.path().join("b")).unwrap());
    let mut empty = Vec::new();
    source.dump(&mut empty).unwrap();
    // The first claims four billion pieces, which the next write to its key would set out to remove.
    for (key, value) in [(&b"J1"[..], &b"\xc1\xff\xff\xff\xff"[..]), (b"G", b"\x01"), (b"mvote", b"\x01")] {
        let mut backup = empty[..empty.len() - 8].to_vec();
        let block = rmp_serde::to_vec(&Group([(key.into(), Some(value.into()))].into())).unwrap();
        [&block[..], &[]].into_iter().for_each(|block| dump::write_block(&mut backup, block).unwrap());
        assert!(
            matches!(store.replace_with(&backup[..]), Err(StoreError::Backup(cause)) if cause.contains("no record"))
        );
    }
}
