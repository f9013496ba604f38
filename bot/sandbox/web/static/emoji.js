// The names that a help desk is likely to use. Any other stays as :name:.
export const EMOJI = new Map(
  `+1 👍 thumbsup 👍 -1 👎 thumbsdown 👎 wave 👋 pray 🙏 clap 👏 ok_hand 👌 raised_hand ✋ raised_hands 🙌 handshake 🤝
  raising_hand 🙋 point_right 👉 eyes 👀 smile 😄 slightly_smiling_face 🙂 blush 😊 thinking_face 🤔 confused 😕 heart ❤️
  robot_face 🤖 bust_in_silhouette 👤 busts_in_silhouette 👥 headphones 🎧 tada 🎉 sparkles ✨ star ⭐ fire 🔥 zap ⚡ rocket 🚀
  white_check_mark ✅ heavy_check_mark ✔️ ballot_box_with_check ☑️ x ❌ warning ⚠️ no_entry ⛔ no_entry_sign 🚫 sos 🆘
  octagonal_sign 🛑 construction 🚧 rotating_light 🚨 question ❓ grey_question ❔ exclamation ❗ information_source ℹ️
  bell 🔔 no_bell 🔕 bellhop_bell 🛎️ mega 📣 loudspeaker 📢 telephone_receiver 📞 pager 📟 speech_balloon 💬 thought_balloon 💭
  hourglass ⌛ hourglass_flowing_sand ⏳ alarm_clock ⏰ stopwatch ⏱️ clock3 🕒 calendar 📆 zzz 💤 crescent_moon 🌙
  red_circle 🔴 large_orange_circle 🟠 large_yellow_circle 🟡 large_green_circle 🟢 large_blue_circle 🔵 white_circle ⚪
  black_circle ⚫ arrow_right ➡️ arrow_left ⬅️ arrow_up ⬆️ arrow_down ⬇️ arrow_forward ▶️ arrow_right_hook ↪️
  leftwards_arrow_with_hook ↩️ twisted_rightwards_arrows 🔀 arrows_counterclockwise 🔄 repeat 🔁 double_vertical_bar ⏸️
  lock 🔒 unlock 🔓 key 🔑 closed_lock_with_key 🔐 shield 🛡️ wrench 🔧 hammer_and_wrench 🛠️ gear ⚙️ mag 🔍 bulb 💡 bug 🐛
  link 🔗 paperclip 📎 pushpin 📌 memo 📝 pencil2 ✏️ writing_hand ✍️ clipboard 📋 page_facing_up 📄 book 📖 books 📚
  bar_chart 📊 chart_with_upwards_trend 📈 chart_with_downwards_trend 📉 compass 🧭 dart 🎯 label 🏷️ ticket 🎫 thread 🧵
  credit_card 💳 receipt 🧾 moneybag 💰 package 📦 computer 💻 email ✉️ envelope ✉️ inbox_tray 📥 outbox_tray 📤
  wastebasket 🗑️ triangular_flag_on_post 🚩 checkered_flag 🏁`
    .match(/\S+ \S+/g)
    .map((pair) => pair.split(" ")),
);
