//! The `client` mode. ../../pypi_client.py takes the same commands.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use bytes::Bytes;
use hashiverse_client_rust::{Hashiverse, HashiverseBuilder};
use hashiverse_lib::protocol::posting::encoded_post::EncodedPostV1;
use hashiverse_lib::tools::buckets::{BucketLocation, BucketType};
use hashiverse_lib::tools::plain_text_post::convert_text_to_hashiverse_html;
use hashiverse_lib::tools::types::Id;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::lines;

#[derive(clap::Args)]
pub struct Options {
    /// A server's ip:port; may be repeated.
    #[arg(long, required = true)]
    bootstrap: Vec<SocketAddr>,
    #[arg(long)]
    data_dir: PathBuf,
    /// The phrase that the user's keys derive from.
    #[arg(long)]
    phrase: String,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    Html {
        text: String,
    },
    Post {
        text: Option<String>,
        html: Option<String>,
    },
    Read {
        timeline: Timeline,
        id: String,
        #[serde(default)]
        more: bool,
    },
    Follow {
        ids: Vec<Id>,
    },
    Feed {
        #[serde(default)]
        more: bool,
    },
    Vote {
        location: String,
        post_id: Id,
        feedback_type: u8,
    },
    Feedback {
        location: String,
        post_id: Id,
    },
    Reset,
    Trending {
        limit: u16,
    },
    Peers,
    Stats {
        id: Id,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Timeline {
    User,
    Hashtag,
    Mentions,
    Replies,
    Sequels,
}

impl Timeline {
    fn bucket(&self, id: &str) -> Result<(BucketType, Id)> {
        Ok(match self {
            Self::User => (BucketType::User, Id::from_hex_str(id)?),
            Self::Hashtag => (BucketType::Hashtag, Id::from_hashtag_str(id)?),
            Self::Mentions => (BucketType::Mention, Id::from_hex_str(id)?),
            Self::Replies => (BucketType::ReplyToPost, Id::from_hex_str(id)?),
            Self::Sequels => (BucketType::Sequel, Id::from_hex_str(id)?),
        })
    }
}

pub async fn run(options: Options) -> Result<()> {
    let client = HashiverseBuilder::new()
        .data_dir(options.data_dir)
        .bootstrap(options.bootstrap.iter().map(ToString::to_string).collect())
        .build_with_keyphrase(options.phrase)
        .await?;
    lines::print(Ok(json!({"client_id": client.client_id().id})));

    let mut followed = Vec::new();
    lines::serve(async |command| handle(&client, &mut followed, command).await).await
}

async fn handle(client: &Hashiverse, followed: &mut Vec<Id>, command: Command) -> Result<Value> {
    match command {
        Command::Html { text } => Ok(json!({"html": convert_text_to_hashiverse_html(&text)})),
        Command::Post { text, html } => match (text, html) {
            (Some(text), None) => post(client, &convert_text_to_hashiverse_html(&text)).await,
            (None, Some(html)) => post(client, &html).await,
            _ => bail!("post takes either text or html"),
        },
        Command::Read { timeline, id, more } => {
            let (bucket_type, base_id) = timeline.bucket(&id)?;
            if !more {
                client.single_timeline_reset().await?;
            }
            let page = client.single_timeline_get_more(bucket_type, &base_id);
            describe(page.await?.0)
        }
        Command::Follow { ids } => {
            *followed = ids;
            Ok(json!({}))
        }
        Command::Feed { more } => {
            if !more {
                client.multiple_timeline_reset().await?;
            }
            let page = client.multiple_timeline_get_more(BucketType::User, followed);
            describe(page.await?.0)
        }
        Command::Vote {
            location,
            post_id,
            feedback_type,
        } => {
            let location = BucketLocation::from_html_attr(&location)?;
            client
                .submit_feedback(location, post_id, feedback_type)
                .await?;
            Ok(json!({}))
        }
        Command::Feedback { location, post_id } => {
            let location = BucketLocation::from_html_attr(&location)?;
            let counts = client.get_post_feedbacks(location, post_id).await?;
            let counts: BTreeMap<_, _> = (0..).zip(counts).filter(|&(_, n)| n > 0).collect();
            Ok(json!({"counts": counts}))
        }
        Command::Reset => {
            client.client_storage_reset().await?;
            Ok(json!({}))
        }
        Command::Trending { limit } => {
            let trending = client.fetch_trending_hashtags(limit).await?;
            Ok(json!({"hashtags": trending.trending_hashtags}))
        }
        Command::Peers => Ok(json!({"peers": client.get_all_known_peers().await})),
        Command::Stats { id } => Ok(json!({"stats": client.fetch_peer_stats(&id).await?})),
    }
}

async fn post(client: &Hashiverse, html: &str) -> Result<Value> {
    let (tokens, (post, _)) = client.submit_post(html).await?;
    let commits: Vec<_> = tokens
        .iter()
        .map(|token| json!({"server": token.peer.id, "location": token.bucket_location.to_html_attr()}))
        .collect();
    Ok(json!({"html": html, "post_id": post.post_id, "commits": commits}))
}

fn describe(page: Vec<(BucketLocation, EncodedPostV1, Bytes, bool)>) -> Result<Value> {
    let mut posts = Vec::new();
    for (location, post, encoded, healed) in page {
        posts.push(json!({
            "post_id": post.post_id,
            "client_id": post.header.client_id()?.id,
            "time_millis": post.header.time_millis,
            "html": post.post,
            "location": location.to_html_attr(),
            "header_hex": hex::encode(EncodedPostV1::bytes_without_body(encoded)?),
            "healed": healed,
        }));
    }
    Ok(json!({"posts": posts}))
}
