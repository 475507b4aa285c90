# Model-written settings. Containers are opaque, and no name is used twice within a setting.
settings:
  - people: [Mara, Theo, Priya, Oskar, Lucia, Kwame]
    rooms:
      kitchen: [bread bin, cupboard, cool box, drawer]
      cellar: [barrel, crate, sack, chest]
      porch: [hamper, boot box, mailbox, basket]
    objects:
      apple:
        - {verb: peeled, state: peeled, visible: true}
        - {verb: washed, state: washed, visible: false}
      cheese:
        - {verb: sliced, state: sliced, visible: true}
        - {verb: salted, state: salted, visible: false}
    topics: [the broken boiler, the wedding date]
  - people: [Imran, Elena, Jonas, Aiko, Femi, Rosa]
    rooms:
      classroom: [desk, satchel, locker, toy chest]
      library: [book bin, cabinet, tote bag, trunk]
      gym: [kit bag, ball crate, bench box, laundry sack]
    objects:
      stopwatch:
        - {verb: scratched, state: scratched, visible: true}
        - {verb: reset, state: reset, visible: false}
      notebook:
        - {verb: tore, state: torn, visible: true}
        - {verb: measured, state: measured, visible: false}
    topics: [the cancelled trip, the new teacher]
  - people: [Nadia, Tomas, Wei, Greta, Samir, Ivy]
    rooms:
      ward: [bedside drawer, trolley cabinet, linen bag, safe]
      pharmacy: [refrigerator, carton, lockbox, cupboard]
      staff room: [locker, rucksack, biscuit tin, bread box]
    objects:
      thermometer:
        - {verb: labelled, state: labelled, visible: true}
        - {verb: sterilised, state: sterilised, visible: false}
      flask:
        - {verb: dented, state: dented, visible: true}
        - {verb: rinsed, state: rinsed, visible: false}
    topics: [the night rota, the surprise inspection]
  - people: [Anders, Leila, Bruno, Mei, Tariq, Sofia]
    rooms:
      galley: [stockpot, flour bin, icebox, tea chest]
      cabin: [duffel bag, footlocker, hatbox, wardrobe]
      hold: [cask, sea chest, sail bag, packing case]
    objects:
      compass:
        - {verb: polished, state: polished, visible: true}
        - {verb: magnetised, state: magnetised, visible: false}
      lantern:
        - {verb: cracked, state: cracked, visible: true}
        - {verb: refuelled, state: refuelled, visible: false}
    topics: [the coming storm, the change of course]
  - people: [Chloe, Ravi, Ingrid, Mateo, Zainab, Hugo]
    rooms:
      dressing room: [make-up case, costume trunk, shoebox, garment bag]
      workshop: [toolbox, paint crate, cabinet, prop chest]
      foyer: [ticket drawer, umbrella box, coat locker, cash box]
    objects:
      mask:
        - {verb: painted, state: painted, visible: true}
        - {verb: weighed, state: weighed, visible: false}
      wig:
        - {verb: braided, state: braided, visible: true}
        - {verb: disinfected, state: disinfected, visible: false}
    topics: [the critic's visit, the understudy's illness]
  - people: [Yusuf, Clara, Diego, Noor, Pavel, Amara]
    rooms:
      barn: [feed bin, milk churn, saddlebag, tool chest]
      greenhouse: [seed drawer, clay urn, compost sack, wooden crate]
      farmhouse: [dresser, picnic hamper, pantry box, coal bucket]
    objects:
      pumpkin:
        - {verb: carved, state: carved, visible: true}
        - {verb: weighed, state: weighed, visible: false}
      radio:
        - {verb: broke, state: broken, visible: true}
        - {verb: recharged, state: recharged, visible: false}
    topics: [the sale of the mare, the county fair]
  - people: [Kenji, Olga, Marcus, Fatima, Sean, Bea]
    rooms:
      office: [filing cabinet, briefcase, desk drawer, archive box]
      mail room: [post sack, parcel locker, courier bag, recycling bin]
      canteen: [lunchbox, freezer, cupboard, cake tin]
    objects:
      tablet:
        - {verb: cracked, state: cracked, visible: true}
        - {verb: wiped, state: wiped, visible: false}
      contract:
        - {verb: stamped, state: stamped, visible: true}
        - {verb: photocopied, state: photocopied, visible: false}
    topics: [the merger, the leaving party]
  - people: [Lars, Anika, Jamal, Carmen, Ren, Edith]
    rooms:
      gallery: [lidded urn, portfolio case, packing crate, supply chest]
      vault: [strongbox, map drawer, steel cabinet, padded trunk]
      gift shop: [till drawer, paper bag, stock carton, wicker hamper]
    objects:
      medal:
        - {verb: engraved, state: engraved, visible: true}
        - {verb: weighed, state: weighed, visible: false}
      figurine:
        - {verb: chipped, state: chipped, visible: true}
        - {verb: insured, state: insured, visible: false}
    topics: [the forged painting, the donor's dinner]
  - people: [Tess, Arjun, Milo, Hana, Idris, Vera]
    rooms:
      tent: [sleeping bag, backpack, stuff sack, cooler]
      hut: [stove box, woodbin, blanket chest, tin trunk]
      boathouse: [tackle box, dry bag, oar locker, bait barrel]
    objects:
      torch:
        - {verb: taped, state: taped, visible: true}
        - {verb: recharged, state: recharged, visible: false}
      map:
        - {verb: folded, state: folded, visible: true}
        - {verb: waterproofed, state: waterproofed, visible: false}
    topics: [the bear tracks, the closed trail]
  - people: [Gus, Lina, Emeka, Sara, Viktor, Yara]
    rooms:
      laboratory: [incubator, sample drawer, steel canister, freezer]
      storeroom: [shipping carton, chemical cabinet, foam case, waste drum]
      lounge: [ottoman, gym bag, biscuit barrel, sideboard]
    objects:
      probe:
        - {verb: bent, state: bent, visible: true}
        - {verb: calibrated, state: calibrated, visible: false}
      vial:
        - {verb: labelled, state: labelled, visible: true}
        - {verb: shook, state: shaken, visible: false}
    topics: [the lost grant, the power cut]
  - people: [Ada, Felix, Noemi, Omar, Bridget, Jun]
    rooms:
      bakery: [proofing drawer, flour sack, cake box, bread bin]
      garage: [van locker, tool chest, delivery crate, canvas bag]
      attic: [suitcase, hatbox, cedar chest, laundry hamper]
    objects:
      pie:
        - {verb: glazed, state: glazed, visible: true}
        - {verb: sweetened, state: sweetened, visible: false}
      apron:
        - {verb: stained, state: stained, visible: true}
        - {verb: measured, state: measured, visible: false}
    topics: [the rent increase, the secret recipe]
  - people: [Ines, Malik, Petra, Caleb, Suki, Anton]
    rooms:
      lobby: [luggage trunk, key cabinet, post box, desk drawer]
      suite: [minibar, room safe, wardrobe, valise]
      laundry: [linen cart, dryer, wash bag, supply cupboard]
    objects:
      watch:
        - {verb: scratched, state: scratched, visible: true}
        - {verb: wound, state: wound, visible: false}
      scarf:
        - {verb: dyed, state: dyed, visible: true}
        - {verb: measured, state: measured, visible: false}
    topics: [the famous guest, the missing master key]
