//! What is written is read back, from a file that is whole, bounded, continued or damaged.
#![cfg(test)]

use bellows_model::{
    Instance, InstanceState, Inventory, Kind, Node, NodeGroup, Object, ObjectKey, Pod, PodShape, Store, Timestamp,
};
use bellows_recording::{Groups, MIN_SIZE_LIMIT, Moment, Source, Writer, read};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const NO_LIMIT: u64 = 1 << 30;

fn source() -> Source {
    let flags = vec!["--consolidate=true".into()];
    Source { written_by: "bellows 0.1.0".into(), flags, scan_interval: Duration::from_secs(10), acts: false }
}

/// One moment for each second, in which pods and instances come, change and go at random.
fn moments(count: i64, seed: u64) -> Vec<Moment> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut store = Store::default();
    let mut instances: BTreeMap<String, InstanceState> = BTreeMap::new();
    let mut moments = Vec::new();
    for second in 0..count {
        let key = ObjectKey::new("shop", format!("pod-{}", rng.u32(..20)));
        let name = format!("node-{}", rng.u32(..5));
        match rng.u32(..8) {
            0 => store.remove(Kind::Pod, &key),
            1 => store.apply(Object::Node(Node { name: name.into(), ready: rng.bool(), ..Node::default() })),
            2 => {
                let state = if rng.bool() { InstanceState::Alive } else { InstanceState::Deleting };
                instances.insert(name, state);
            }
            3 => {
                instances.remove(&name);
            }
            4 => {}
            _ => {
                let shape = Arc::new(PodShape { priority: rng.i32(0..4), ..PodShape::default() });
                let node = if rng.bool() { Some(name.into()) } else { None };
                store.apply(Object::Pod(Pod {
                    key,
                    uid: rng.u64(..).to_string().into(),
                    node,
                    shape,
                    ..Pod::default()
                }));
            }
        }
        let listed =
            instances.iter().map(|(id, state)| Instance { id: id.into(), state: state.clone(), ..Instance::default() });
        let mut groups = vec![NodeGroup { name: "web".into(), instances: listed.collect(), ..NodeGroup::default() }];
        if second % 50 < 25 {
            groups.insert(0, NodeGroup { name: "zoo".into(), ..NodeGroup::default() });
        }
        let groups = Arc::new(Groups { inventory: Inventory::from(groups), ..Groups::default() });
        moments.push(Moment { at: Timestamp::constant(second, 0), snapshot: store.snapshot().clone(), groups });
    }
    moments
}

fn write(path: &Path, moments: &[Moment], limit: u64) {
    let mut writer = Writer::new(path, source(), limit).unwrap();
    for moment in moments {
        assert!(writer.record(moment).unwrap());
        assert!(std::fs::metadata(path).unwrap().len() <= limit);
    }
    writer.pause().unwrap();
}

fn bytes_of(moments: &[Moment]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path(), moments, NO_LIMIT);
    std::fs::read(file.path()).unwrap()
}

/// Checks that each frame leads to exactly what was recorded at its time. Returns their seconds, and the warnings.
fn read_and_compare(bytes: &[u8], moments: &[Moment]) -> Result<(Vec<i64>, Vec<String>), String> {
    let (mut store, mut groups, mut seconds) = (Store::default(), Groups::default(), Vec::new());
    let warnings = read(bytes, |entry, _| {
        if let Some(written_by) = entry.source {
            assert_eq!(written_by, source());
            store = Store::default();
        }
        for change in entry.changes {
            change.apply_to(&mut store);
        }
        groups = entry.groups.unwrap_or(groups.clone());
        let expected = &moments[entry.at.as_second() as usize];
        assert_eq!(format!("{:?}", store.snapshot().changes_since(&expected.snapshot)), "[]", "{}", entry.at);
        assert_eq!(groups, *expected.groups, "{}", entry.at);
        seconds.push(entry.at.as_second());
    })?;
    Ok((seconds, warnings))
}

#[test]
fn every_moment_is_read_back() {
    for seed in 0..5 {
        let moments = moments(300, seed);
        let (seconds, warnings) = read_and_compare(&bytes_of(&moments), &moments).unwrap();
        assert_eq!((seconds[0], seconds[seconds.len() - 1], warnings), (0, 299, vec![]));
        assert!(seconds.windows(2).all(|pair| pair[0] < pair[1] && pair[1] <= pair[0] + 5));
    }
}

#[test]
fn at_its_limit_a_file_keeps_its_newest_part() {
    let (file, moments) = (tempfile::NamedTempFile::new().unwrap(), moments(2000, 1));
    write(file.path(), &moments, MIN_SIZE_LIMIT);
    let bytes = std::fs::read(file.path()).unwrap();
    let (seconds, warnings) = read_and_compare(&bytes, &moments).unwrap();
    assert!(seconds[0] > 1000 && bytes.len() as u64 > MIN_SIZE_LIMIT / 4, "{} {}", seconds[0], bytes.len());
    assert_eq!((seconds[seconds.len() - 1], warnings), (1999, vec![]));
    assert!(!file.path().with_added_extension("tmp").exists());
}

#[test]
fn a_limit_that_the_cluster_does_not_fit_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Writer::new(file.path(), source(), 1000).unwrap().record(&moments(100, 1)[99]).unwrap_err();
    assert!(error.to_string().starts_with("this cluster needs a --record-max-size of at least "), "{error}");
}

#[test]
fn a_file_that_is_cut_anywhere_gives_what_came_before() {
    let moments = moments(40, 2);
    let bytes = bytes_of(&moments);
    let mut reached = 0;
    for length in 1..bytes.len() {
        match read_and_compare(&bytes[..length], &moments) {
            Err(error) => assert!(reached == 0 && error.contains("truncated"), "{length}: {error}"),
            Ok((seconds, warnings)) => {
                assert!(seconds.len() >= reached);
                let is_whole_block = seconds.len() > reached;
                assert_eq!(warnings.iter().any(|warning| warning.contains("truncated")), !is_whole_block, "{length}");
                reached = seconds.len();
            }
        }
    }
    assert!(reached > 20);
}

#[test]
fn a_wrong_bit_is_reported_and_costs_at_most_the_rest_of_its_part() {
    let moments = moments(400, 3);
    let bytes = bytes_of(&moments);
    let (whole, _) = read_and_compare(&bytes, &moments).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..150 {
        let mut damaged = bytes.clone();
        let position = rng.usize(..bytes.len());
        damaged[position] ^= 1 << rng.u32(..8);
        let (seconds, warnings) = read_and_compare(&damaged, &moments).unwrap();
        // Some bits of a gzip member mean nothing.
        assert_eq!(seconds == whole, warnings.is_empty(), "{position}: {warnings:?}");
        assert!(seconds.len() > whole.len() / 2, "{position}: {warnings:?}");
    }
}

#[test]
fn a_restart_goes_on_after_a_block_that_a_crash_cut_off() {
    let (file, moments) = (tempfile::NamedTempFile::new().unwrap(), moments(60, 4));
    let before = bytes_of(&moments[..21]);
    std::fs::write(file.path(), &before[..before.len() - 10]).unwrap();
    write(file.path(), &moments[40..], NO_LIMIT);
    let (seconds, warnings) = read_and_compare(&std::fs::read(file.path()).unwrap(), &moments).unwrap();
    assert_eq!((seconds[0], seconds[seconds.len() - 1], warnings.len()), (0, 59, 1));
    assert!(
        warnings[0].ends_with("the part from 1970-01-01T00:00:15Z to 1970-01-01T00:00:40Z is left out"),
        "{warnings:?}"
    );
}

#[test]
fn what_a_newer_release_wrote_is_named_and_the_rest_is_used() {
    let moments = moments(20, 5);
    let mut newer = bytes_of(&moments[..1]);
    let version = memchr::memmem::find(&newer, b"/v1 ").unwrap();
    newer[version + 2] = b'2';
    let error = read_and_compare(&newer, &moments).unwrap_err();
    assert_eq!(
        error,
        "a newer Bellows wrote it from byte 0 on, in format v2, and this release reads v1, and no part of it can be read"
    );

    let (seconds, warnings) = read_and_compare(&[bytes_of(&moments), newer].concat(), &moments).unwrap();
    assert_eq!(seconds.last(), Some(&19));
    assert!(warnings[0].ends_with("reads v1; it is used up to 1970-01-01T00:00:19Z"), "{warnings:?}");
}

#[test]
fn another_kind_of_file_is_neither_read_nor_written() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), "apiVersion: v1").unwrap();
    let error = Writer::new(file.path(), source(), NO_LIMIT).err().unwrap();
    assert_eq!(error.to_string(), "it exists and is not a recording");
    assert_eq!(std::fs::read(file.path()).unwrap(), b"apiVersion: v1");
    assert_eq!(
        read_and_compare(b"apiVersion: v1", &[]).unwrap_err(),
        "it is not a recording from --record, or has been unpacked since"
    );
}

#[test]
fn a_recording_whose_start_is_damaged_is_continued() {
    let (file, moments) = (tempfile::NamedTempFile::new().unwrap(), moments(30, 7));
    let mut bytes = bytes_of(&moments[..10]);
    bytes[0] = b'x';
    std::fs::write(file.path(), bytes).unwrap();
    write(file.path(), &moments[20..], NO_LIMIT);
    let (seconds, _) = read_and_compare(&std::fs::read(file.path()).unwrap(), &moments).unwrap();
    assert_eq!(seconds.last(), Some(&29));
}

#[test]
fn a_second_writer_waits_for_the_first() {
    let (folder, moments) = (tempfile::tempdir().unwrap(), moments(3, 6));
    let [mut first, mut second] = [(); 2].map(|()| Writer::new(folder.path(), source(), NO_LIMIT).unwrap());
    assert!(first.record(&moments[0]).unwrap());
    assert!(!second.record(&moments[1]).unwrap());
    first.pause().unwrap();
    assert!(second.record(&moments[2]).unwrap());
    let bytes = std::fs::read(folder.path().join("recording.gz")).unwrap();
    assert_eq!(read_and_compare(&bytes, &moments).unwrap(), (vec![0, 2], vec![]));
}

#[test]
fn a_provider_id_loses_its_scheme_and_a_node_its_unknown_annotations() {
    let annotations = [("example.com/token", "hunter2")].into_iter().collect();
    let node = Node { name: "a".into(), provider_id: "hunter2://group/i-1".into(), annotations, ..Node::default() };
    let mut store = Store::default();
    store.apply(Object::Node(node));
    let moment = Moment { at: Timestamp::UNIX_EPOCH, snapshot: store.snapshot().clone(), groups: Arc::default() };
    let text = std::io::read_to_string(flate2::read::MultiGzDecoder::new(&bytes_of(&[moment])[..])).unwrap();
    assert!(text.contains(r#""providerId":"i-1""#) && !text.contains("hunter2"), "{text}");
}

/// The fixture was written by the first release with recordings. It must never be rewritten.
#[test]
fn the_first_format_still_opens_whole() {
    let mut kinds = BTreeMap::new();
    let (mut sources, mut groups) = (Vec::new(), Groups::default());
    let warnings = read(include_bytes!("fixtures/recording-v1.gz"), |entry, _| {
        sources.extend(entry.source);
        groups = entry.groups.unwrap_or(groups.clone());
        for change in entry.changes {
            let name = match change {
                bellows_model::ObjectChange::Applied(object) => format!("+{:?}", object.kind()),
                bellows_model::ObjectChange::Removed(kind, _) => format!("-{kind:?}"),
            };
            *kinds.entry(name).or_insert(0) += 1;
        }
    });
    assert_eq!(warnings, Ok(vec![]));
    let counts: Vec<String> = kinds.iter().map(|(name, count)| format!("{name} {count}")).collect();
    let expected = "+CSINode 1, +DaemonSet 2, +Namespace 10, +Node 3, +PersistentVolume 2, +PersistentVolumeClaim 4, +Pod 5, \
        +StatefulSet 3, +StorageClass 2, +VolumeAttachment 1, -CSINode 1, -Node 1, -Pod 2, -VolumeAttachment 1";
    assert_eq!(counts.join(", "), expected);
    assert_eq!((sources[0].acts, sources[0].scan_interval, sources[0].flags.len()), (true, Duration::from_secs(1), 8));
    assert_eq!(groups.inventory.terms.removal_budgets.len(), 1);
    let group = &groups.inventory.groups[0];
    assert_eq!((group.name.as_str(), group.price_per_hour, group.instances.len()), ("web", Some(0.4), 0));
    assert!(groups.learned["web"].has_seen_a_node());
}
